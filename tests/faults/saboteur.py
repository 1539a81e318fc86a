"""Runs `streamrec`, and sends itself a signal the first time that one function returns.

usage: saboteur.py SIGNAL DOTTED.FUNCTION COMMAND...
"""

import pkgutil
import signal
import sys

from streamrec.cli.main import main

if __name__ == "__main__":
    name, target, *sys.argv[1:] = sys.argv[1:]
    path, _, attribute = target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = getattr(owner, attribute)

    def once(*arguments, **options):
        result = original(*arguments, **options)
        setattr(owner, attribute, original)
        signal.raise_signal(signal.Signals[name])  # at this thread, which would otherwise run on a little
        return result

    setattr(owner, attribute, once)
    main()

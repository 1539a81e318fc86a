import threading

from streamrec.arrays.jit import in_chunks


def test_a_task_does_its_own_chunks_and_waits_for_no_other_thread():
    done = []

    def outer(start, stop):
        own = threading.get_ident()
        if start == 0:
            in_chunks(lambda *rows: done.extend((row, threading.get_ident() == own) for row in range(*rows)), 4, 1)

    in_chunks(outer, 2, 1)
    assert done == [(row, True) for row in range(4)]

"""Reads Protobuf messages as nested dicts, with no generated classes. Needs the `registry` extra."""

import base64
import io
import re
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

_MAIN = "streamrec-main.proto"
_STANDARD = re.compile(r"google/(?:protobuf|type)/\w+\.proto")


def reader_of(
    schema: str, references: dict[str, str], keep_zeros: bool = False
) -> Callable[[io.BytesIO, list[int]], object]:
    """A plain proto3 number that is 0 reads as None, unless `keep_zeros`."""
    files: dict[str, FileDescriptorProto] = {}
    for name, text in (references | {_MAIN: schema}).items():
        if name not in files:
            _add(name, text, files)
    pool = descriptor_pool.DescriptorPool()
    for file in files.values():
        pool.Add(file)

    def read(payload: io.BytesIO, position: list[int]) -> object:
        names, siblings = [files[_MAIN].package], files[_MAIN].message_type
        for index in position:
            names.append(siblings[index].name)
            siblings = siblings[index].nested_type
        message_class = GetMessageClass(pool.FindMessageTypeByName(".".join(names).lstrip(".")))
        return _as_plain(message_class.FromString(payload.read()), keep_zeros)

    return read


def _add(name: str, text: str, files: dict[str, FileDescriptorProto]) -> None:
    """Some registries give a schema compiled, in base64, and others give its source."""
    if re.fullmatch(r"[A-Za-z0-9+/=\s]+", text):
        file = FileDescriptorProto.FromString(base64.b64decode(text))
        for imported in file.dependency:
            _add_standard(imported, files)
    else:
        for imported in re.findall(r"""(?:^|;)\s*import\s+(?:\w+\s+)?["']([^"']+)""", text, re.MULTILINE):
            _add_standard(imported, files)
        file = _compiled(text, files)
    file.name = name
    files[name] = file


def _add_standard(name: str, files: dict[str, FileDescriptorProto]) -> None:
    """Google's and Confluent's own files are imported without being registered."""
    if name in files:
        return
    if _STANDARD.fullmatch(name):
        import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    found = descriptor_pool.Default().FindFileByName(name)
    for dependency in found.dependencies:
        _add_standard(dependency.name, files)
    files[name] = FileDescriptorProto.FromString(found.serialized_pb)


def _compiled(text: str, files: dict[str, FileDescriptorProto]) -> FileDescriptorProto:
    with TemporaryDirectory() as folder:
        Path(folder, "source.proto").write_text(text, "utf-8")
        Path(folder, "imports").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        options = ["-I.", "--descriptor_set_in=imports", "--descriptor_set_out=compiled", "source.proto"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode == 1:
            raise ValueError(run.stderr.strip())
        return FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes()).file[0]


def _as_plain(message: Any, keep_zeros: bool) -> object:
    kind = message.DESCRIPTOR
    if kind.full_name == "google.protobuf.Timestamp":
        return message.ToJsonString()
    if kind.full_name == "google.protobuf.Duration":
        return message.ToMicroseconds() / 1000
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.file.name == "google/protobuf/struct.proto":
        return MessageToDict(message)
    return {field.name: _field(message, field, keep_zeros) for field in kind.fields}


def _field(message: Any, field: Any, keep_zeros: bool) -> object:
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {str(key): _single(value[key], field.message_type.fields_by_name["value"], keep_zeros) for key in value}
    if field.is_repeated:
        return [_single(element, field, keep_zeros) for element in value]
    if field.has_presence:
        return _single(value, field, keep_zeros) if message.HasField(field.name) else None
    # Here 0 is also how "not set" arrives, and as a time, a value or a time listened it would be wrong.
    is_unset = value == 0 and type(value) is not bool and not field.enum_type and not keep_zeros
    return None if is_unset else _single(value, field, keep_zeros)


def _single(value: Any, field: Any, keep_zeros: bool) -> object:
    if field.message_type:
        return _as_plain(value, keep_zeros)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return float(f"{value:.7g}") if field.type == FieldDescriptor.TYPE_FLOAT else value

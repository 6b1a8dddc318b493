"""Flags and proto fields may be added, but never changed. test_install.py has the headers."""

import re

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from released import assert_as_released


def flags_of(build, *command):
    """Each spelling of each flag and each of its choices, in the command and those under it."""
    text = build.run(*command, "--help").stdout
    own, _, below = text.partition("\nSubcommands:\n")
    for names, choices in re.findall(r"^  (-\S+)(?: TEXT:\{(\S+)\})?", own, re.MULTILINE):
        for name in re.sub(r"\{\w+\}", "", names).split(","):
            for choice in {"", *choices.split(",")}:
                yield " ".join(["weft", *command, name, choice]).strip()
    for name in re.findall(r"^  (\w+)", below, re.MULTILINE):
        yield from flags_of(build, *command, name)


def members_of(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name} = {value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        for field in message.field:
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
            if field.label == field.LABEL_REPEATED:
                kind += " repeated"
            if field.HasField("oneof_index"):
                oneof = message.oneof_decl[field.oneof_index].name
                kind += " optional" if field.proto3_optional else f" in {oneof}"
            yield f"{name}.{field.name} = {field.number} {kind}"
        yield from members_of(name, message.nested_type, message.enum_type)


def api_of(server):
    file = FileDescriptorProto.FromString(server.service.file.serialized_pb)
    for option, value in file.options.ListFields():
        yield f"option {option.name} = {value}"
    for service in file.service:
        for method in service.method:
            result = "stream " * method.server_streaming + method.output_type
            yield f"{file.package}.{service.name}.{method.name}({method.input_type}) {result}"
    yield from members_of(file.package, file.message_type, file.enum_type)


def test_every_flag_of_a_release_is_still_taken(build):
    assert_as_released("flags", list(flags_of(build)))


def test_every_field_of_a_release_keeps_its_name_number_and_type(server):
    assert_as_released("grpc", list(api_of(server)))

"""The parts of pprof's protobuf messages that pmutrace writes."""

from __future__ import annotations

from typing import Any

from pmutrace.errors import Error

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
except ImportError:
    raise Error("this format needs protobuf: pip install 'pmutrace[pprof]'") from None

# Each field's number and type. Text is an int64, an index into `string_table`.
_MESSAGES = {
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Label": {"key": (1, "int64"), "str": (2, "int64")},
    "Sample": {"location_id": (1, "uint64[]"), "value": (2, "int64[]"), "label": (3, "Label[]")},
    "Mapping": {
        "id": (1, "uint64"),
        "memory_limit": (3, "uint64"),
        "filename": (5, "int64"),
        "build_id": (6, "int64"),
        "has_functions": (7, "bool"),
        "has_filenames": (8, "bool"),
        "has_line_numbers": (9, "bool"),
    },
    "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
    "Location": {
        "id": (1, "uint64"),
        "mapping_id": (2, "uint64"),
        "address": (3, "uint64"),
        "line": (4, "Line[]"),
    },
    "Function": {
        "id": (1, "uint64"),
        "name": (2, "int64"),
        "system_name": (3, "int64"),
        "filename": (4, "int64"),
        "start_line": (5, "int64"),
    },
    "Profile": {
        "sample_type": (1, "ValueType[]"),
        "sample": (2, "Sample[]"),
        "mapping": (3, "Mapping[]"),
        "location": (4, "Location[]"),
        "function": (5, "Function[]"),
        "string_table": (6, "string[]"),
        "comment": (13, "int64[]"),
        "default_sample_type": (14, "int64"),
    },
}


def new_profile() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, spelled) in fields.items():
            type_ = spelled.removesuffix("[]")
            label = "LABEL_OPTIONAL" if type_ == spelled else "LABEL_REPEATED"
            if type_ in _MESSAGES:
                message.field.add(name=key, number=number, label=label, type="TYPE_MESSAGE", type_name=type_)
            else:
                message.field.add(name=key, number=number, label=label, type=f"TYPE_{type_.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))()

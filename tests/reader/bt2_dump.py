"""Print a trace's events as babeltrace2's own Python bindings read them. Debian's interpreter runs this."""

import json
import sys

import bt2


def plain(field):
    if isinstance(field, bt2._VariantFieldConst):
        return plain(field.selected_option)
    if isinstance(field, bt2._StructureFieldConst):
        return {name: plain(member) for name, member in field.items()}
    if isinstance(field, bt2._ArrayFieldConst):
        return [plain(item) for item in field]
    if isinstance(field, bt2._StringFieldConst):
        return str(field)
    if isinstance(field, bt2._RealFieldConst):
        return float(field)
    return {} if field is None else int(field)


for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if isinstance(message, bt2._EventMessageConst):
        event = message.event
        has_clock = event.stream.cls.default_clock_class is not None
        contexts = event.packet.context_field, event.common_context_field, event.specific_context_field
        line = {
            "timestamp": message.default_clock_snapshot.ns_from_origin if has_clock else None,
            "name": event.name,
            "context": {name: value for scope in contexts for name, value in plain(scope).items()},
            "fields": plain(event.payload_field),
        }
        print(json.dumps(line))

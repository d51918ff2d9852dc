/* This compiles only if native/preload/ust.h agrees with LTTng-UST's own headers. */
#include <assert.h>
#include <lttng/ust-events.h>
#include <lttng/ust-ringbuffer-context.h>

#include "ust.h"

#define SAME(ours, our_member, theirs, their_member)                                                          \
    static_assert(offsetof(struct ust_##ours, our_member) == offsetof(struct lttng_ust_##theirs, their_member) \
        && sizeof(((struct ust_##ours *)0)->our_member) == sizeof(((struct lttng_ust_##theirs *)0)->their_member), "");

static_assert(UST_INTERFACE == LTTNG_UST_PROVIDER_MAJOR && (int)UST_REJECT == LTTNG_UST_EVENT_FILTER_REJECT, "");
static_assert((int)UST_SEQUENCE == lttng_ust_type_sequence && (int)UST_FLOAT == lttng_ust_type_float, "");
static_assert(sizeof(struct ust_call) == sizeof(struct lttng_ust_probe_ctx), "");
static_assert(sizeof(struct ust_label) == sizeof(struct lttng_ust_enum_entry), "");
static_assert(sizeof(struct ust_field) == sizeof(struct lttng_ust_event_field), "");
SAME(type, integer.bits, type_integer, size) SAME(type, integer.base, type_integer, base)
SAME(type, real.exponent_bits, type_float, exp_dig) SAME(type, real.mantissa_bits, type_float, mant_dig)
SAME(type, enumeration.labels, type_enum, desc) SAME(type, enumeration.integer, type_enum, container_type)
SAME(type, array.element, type_array, elem_type) SAME(type, array.length, type_array, length)
SAME(type, array.is_text, type_array, encoding) SAME(type, sequence.length_name, type_sequence, length_name)
SAME(type, sequence.element, type_sequence, elem_type) SAME(type, sequence.is_text, type_sequence, encoding)
SAME(label, first, enum_entry, start) SAME(label, last, enum_entry, end) SAME(label, text, enum_entry, string)
SAME(labels, items, enum_desc, entries) SAME(labels, count, enum_desc, nr_entries)
SAME(field, name, event_field, name) SAME(field, type, event_field, type)
SAME(class, fields, tracepoint_class, fields) SAME(class, field_count, tracepoint_class, nr_fields)
SAME(class, probe, tracepoint_class, probe_callback) SAME(class, signature, tracepoint_class, signature)
SAME(description, name, event_desc, event_name) SAME(description, class, event_desc, tp_class)
SAME(description, level, event_desc, loglevel) SAME(description, model, event_desc, model_emf_uri)
SAME(provider, name, probe_desc, provider_name) SAME(provider, events, probe_desc, event_desc)
SAME(provider, event_count, probe_desc, nr_events) SAME(provider, interface, probe_desc, major)
SAME(call, ip, probe_ctx, ip)
SAME(reservation, recorder, ring_buffer_ctx, client_priv) SAME(reservation, size, ring_buffer_ctx, data_size)
SAME(reservation, call, ring_buffer_ctx, probe_ctx) SAME(reservation, cursor, ring_buffer_ctx, priv)
SAME(writer, reserve, channel_buffer_ops, event_reserve) SAME(writer, commit, channel_buffer_ops, event_commit)
SAME(writer, write, channel_buffer_ops, event_write) SAME(writer, write_string, channel_buffer_ops, event_strcpy)
SAME(writer, write_text, channel_buffer_ops, event_pstrcpy_pad)
SAME(session, is_active, session, active)
SAME(channel, is_enabled, channel_common, enabled) SAME(channel, session, channel_common, session)
SAME(buffer, channel, channel_buffer, parent) SAME(buffer, writer, channel_buffer, ops)
SAME(recorder, buffer, event_recorder, chan)
SAME(event, kind, event_common, type) SAME(event, recorder, event_common, child)
SAME(event, is_enabled, event_common, enabled) SAME(event, has_filter, event_common, eval_filter)
SAME(event, filter, event_common, run_filter)

/* Every kind of field that LTTng-UST 2.13 has. */
#undef TRACEPOINT_PROVIDER
#define TRACEPOINT_PROVIDER app
#undef TRACEPOINT_INCLUDE
#define TRACEPOINT_INCLUDE "./provider.h"
#if !defined(PROVIDER_H) || defined(TRACEPOINT_HEADER_MULTI_READ)
#define PROVIDER_H
#include <lttng/tracepoint.h>

TRACEPOINT_ENUM(app, colour, TP_ENUM_VALUES(ctf_enum_auto("none") ctf_enum_value("minus", -3)
    ctf_enum_range("so\"me", 5, 9) ctf_enum_auto("next")))

TRACEPOINT_EVENT(app, numbers, TP_ARGS(long, n), TP_FIELDS(
    ctf_integer(int8_t, s8, n) ctf_integer(uint16_t, u16, n) ctf_integer(int32_t, s32, n) ctf_integer(uint64_t, u64, n)
    ctf_integer_hex(uint8_t, x8, n) ctf_integer_hex(int64_t, x64, n)
    ctf_integer_network(int16_t, net, n) ctf_integer_network_hex(uint32_t, net_hex, n)
    ctf_float(float, single, n / 4.0) ctf_float(double, twice, n / 3.0)
    ctf_enum(app, colour, int, colour, n) ctf_unused(n) ctf_integer(int, struct, 1)))

TRACEPOINT_EVENT(app, lists, TP_ARGS(const int16_t *, items, size_t, count, const char *, text), TP_FIELDS(
    ctf_string(string, text) ctf_array(int16_t, array, items, 3) ctf_array_hex(int16_t, array_hex, items, 2)
    ctf_array_network(int16_t, array_net, items, 2) ctf_array_network_hex(int16_t, array_net_hex, items, 2)
    ctf_array_text(char, array_text, text ? text : "", 5)
    ctf_sequence(int16_t, sequence, items, uint8_t, count) ctf_sequence_hex(int16_t, hex, items, size_t, count)
    ctf_sequence_network(int16_t, net, items, unsigned, count)
    ctf_sequence_network_hex(int16_t, net_hex, items, unsigned, count)
    ctf_sequence_text(char, sequence_text, text ? text : "", size_t, count) ctf_integer(int, n, count)))

TRACEPOINT_EVENT(app, hidden, TP_ARGS(int, n, const int16_t *, items, const char *, text), TP_FIELDS(
    ctf_integer_nowrite(int, secret, -n) ctf_sequence(int16_t, shown, items, unsigned, 1) ctf_string_nowrite(word, text)
    ctf_sequence_nowrite(int16_t, more, items, unsigned, 3) ctf_float_nowrite(float, half, n / 2.0)
    ctf_array_text_nowrite(char, start, text, 2) ctf_enum_nowrite(app, colour, int, tint, n) ctf_integer(int, n, n)))

TRACEPOINT_EVENT(app, odd, TP_ARGS(), TP_FIELDS(ctf_sequence_text(char, signed_length, "abc", int, 2)))
TRACEPOINT_EVENT(app, empty, TP_ARGS(), TP_FIELDS())
TRACEPOINT_LOGLEVEL(app, empty, TRACE_ERR)
TRACEPOINT_MODEL_EMF_URI(app, empty, "model:empty")
TRACEPOINT_EVENT(app, outer, TP_ARGS(), TP_FIELDS(ctf_integer(int, a, 1) ctf_integer(int, b, inner())))

TRACEPOINT_EVENT_CLASS(app, count, TP_ARGS(long, n), TP_FIELDS(ctf_integer(long, n, n)))
TRACEPOINT_EVENT_INSTANCE(app, count, tick, TP_ARGS(long, n))
TRACEPOINT_LOGLEVEL(app, tick, TRACE_INFO)
TRACEPOINT_EVENT_INSTANCE(app, count, tock, TP_ARGS(long, n))
#endif
#include <lttng/tracepoint-event.h>

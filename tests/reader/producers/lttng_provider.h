#undef TRACEPOINT_PROVIDER
#define TRACEPOINT_PROVIDER app
#undef TRACEPOINT_INCLUDE
#define TRACEPOINT_INCLUDE "lttng_provider.h"

#if !defined(PROVIDER_H) || defined(TRACEPOINT_HEADER_MULTI_READ)
#define PROVIDER_H
#include <lttng/tracepoint.h>

TRACEPOINT_ENUM(app, colour, TP_ENUM_VALUES(ctf_enum_value("RED", 0) ctf_enum_range("WARM", 0, 2) ctf_enum_auto("BLUE")))

TRACEPOINT_EVENT(app, all, TP_ARGS(int, n, const long *, numbers, const char *, text),
                 TP_FIELDS(ctf_integer(int, n, -n)
                           ctf_integer_hex(unsigned short, hex, n * 99)
                           ctf_integer_network(int, network, n)
                           ctf_float(float, single, n / 3.0)
                           ctf_float(double, twice, n * 1e-7)
                           ctf_string(string, text + n % 9)
                           ctf_array(long, array, numbers, 3)
                           ctf_array_text(char, letters, text, 4)
                           ctf_sequence(long, sequence, numbers, size_t, n % 4)
                           ctf_sequence_text(char, word, text, unsigned, n % 5 + 1)
                           ctf_enum(app, colour, int, colour, n % 6)))

TRACEPOINT_EVENT(app, empty, TP_ARGS(), TP_FIELDS())
#endif

#include <lttng/tracepoint-event.h>

/* The events of liblttng-ust's own providers. They cannot be in a file that defines tracepoints. */
#include <lttng/tracef.h>
#include <lttng/tracelog.h>

void messages(void)
{
    tracef("%d and %s", 42, "more");
    tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING, "careful: %x", 255);
}

/* Move a stream on to a new window of its files. */
#pragma once
#include "stream.h"

/* Map a new window that holds one empty packet, with room for an event of `size` bytes. The previous window stays
 * mapped as `old_window`. On failure this returns a negative errno, and the stream keeps its current window. */
int window_advance(struct stream *stream, size_t size, struct clock *clock);
void window_unmap(struct window *window);

void put_empty_packet(const struct stream *stream, char *place, size_t size, uint64_t now, uint64_t lost);

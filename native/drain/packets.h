/* Collect records into packets. */
#pragma once
#include "stream.h"

/* Take the ring's finished records up to the position `end`. Returns false if the file is full.
 * For a stream with stacks this needs the GIL, and it may stop early with an exception set. */
bool consume_ring(Stream *stream, uint64_t end, struct workspace *space);

/* Take the records that are packed in `records`, from the offset `*at` on, and advance that offset. It stops before
 * the end if the file is full. Returns false if there is no whole record at `*at`. */
bool consume_buffer(Stream *stream, const Py_buffer *records, Py_ssize_t *at, struct workspace *space);

/* Append packets to a stream's file. */
#pragma once
#include "stream.h"

/* Append a packet of `size` bytes. The caller has put its events in place, and this fills in its header.
 * Returns false, and sets the stream's `error`, if that failed. */
bool append_packet(Stream *stream, char *packet, size_t size, uint64_t begin, uint64_t end, char *filler);

/* Append the stream's first packet, which has no events. Readers count loss from one packet to the next. */
void append_opening(Stream *stream);

/* Make the file end at `time`, and write into it the count of all events lost so far. The ring has lost `lost`.
 * The count moves to the next packet when that is appended, so that the loss has its exact place among the events. */
void write_loss(Stream *stream, uint64_t time, uint64_t lost);

/* Call `write_loss` if the file does not have the whole count yet. It then survives if this process is killed. */
void write_new_loss(Stream *stream, uint64_t lost);

/* Undo `write_loss`, before the stream continues in another file. */
void retract_loss(Stream *stream);

/* Draw the counter tracks of a thread or a CPU. If readings are very close in time, only some are drawn. */
#include "wire.h"

enum { STEP_NS = 20000 };

void counter_tracks_start(Drawing *self, CounterTracks *counters, const uint64_t *tracks)
{
    size_t size = self->counter_count * sizeof *tracks;
    counters->tracks = memcpy(allocate(self, size), tracks, size);
    counters->readings = allocate(self, size);
}

void counter_tracks_draw(Drawing *self, CounterTracks *counters)
{
    if (!counters->has_readings)
        return;
    counters->due = Py_MIN(counters->time, INT64_MAX - STEP_NS) + STEP_NS;
    for (int i = 0; i < self->counter_count; i++) {
        uint64_t reading = counters->readings[i];
        if (reading == NOT_READ)
            continue;
        Buffer *fields = emptied(&self->fields);
        if (reading >> 63)
            put_float(self, fields, EVENT_FLOAT_COUNT, reading);
        else
            put_number(self, fields, EVENT_COUNT, reading);
        write_track_event(self, TYPE_COUNTER, counters->tracks[i], counters->time, fields);
    }
}

/* A reading is drawn only when the next one comes. That way, the readings on both sides of a pause are always drawn. */
void counter_tracks_add(Drawing *self, CounterTracks *counters)
{
    if (self->time >= counters->due)
        counter_tracks_draw(self, counters);
    counters->time = self->time;
    counters->has_readings = !self->is_early;
    for (int i = 0; i < self->counter_count; i++)
        counters->readings[i] = reading_of(self, i);
}

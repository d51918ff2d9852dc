/* Draw the counter tracks of a thread or a CPU. Of readings in quick succession, only some are drawn. */
#include "wire.h"

enum { STEP_NS = 20000 };

void graphs_start(Drawing *self, Graphs *graphs, const uint64_t *tracks)
{
    size_t size = self->counter_count * sizeof *tracks;
    graphs->tracks = memcpy(allocate(self, size), tracks, size);
    graphs->readings = allocate(self, size);
}

void graphs_draw(Drawing *self, Graphs *graphs)
{
    if (!graphs->has_readings)
        return;
    graphs->due = Py_MIN(graphs->time, INT64_MAX - STEP_NS) + STEP_NS;
    for (int i = 0; i < self->counter_count; i++) {
        uint64_t reading = graphs->readings[i];
        if (reading == NOT_READ)
            continue;
        Buffer *fields = emptied(&self->fields);
        if (reading >> 63)
            put_float(self, fields, EVENT_FLOAT_COUNT, reading);
        else
            put_number(self, fields, EVENT_COUNT, reading);
        write_track_event(self, TYPE_COUNTER, graphs->tracks[i], graphs->time, fields);
    }
}

/* A reading waits for the next, so that those on both sides of a pause are always drawn. */
void graphs_add(Drawing *self, Graphs *graphs)
{
    if (self->time >= graphs->due)
        graphs_draw(self, graphs);
    graphs->time = self->time;
    graphs->has_readings = !self->is_early;
    for (int i = 0; i < self->counter_count; i++)
        graphs->readings[i] = reading_of(self, i);
}

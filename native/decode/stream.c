/* Go from one event of a stream to the next. */
#include "stream.h"

int stream_init(Stream *self, const Decoder *decoder, const char *const *files, uint32_t count, size_t step,
                Journal *journal)
{
    *self = (Stream){
        .decoder = decoder,
        .files = files,
        .file_count = count,
        .window_step = step,
        .journal = journal,
        .time = NO_TIME,
        .previous_end = NO_TIME,
        .skip_before = NO_TIME,
        .registers = calloc(decoder->registers, sizeof(uint64_t)),
    };
    self->in.registers = self->registers;
    self->in.role_bits = self->role_bits;
    return self->registers ? 0 : -1;
}

static void release_buffers(Stream *self)
{
    free(self->window_memory), free(self->packet_head), free(self->packet_values);
    free(self->arena.values), free(self->packet_arena.values);
    self->window = self->window_memory = self->packet_head = NULL;
    self->packet_values = NULL;
    self->arena = self->packet_arena = (Arena){0};
    self->window_size = self->window_capacity = 0;
}

void stream_free(Stream *self)
{
    release_buffers(self);
    free(self->registers);
}

static void skip_rest_of_packet(Stream *self, const char *cause)
{
    uint64_t offset = self->packet_offset + self->event_start / 8;
    /* If the event is cut by the end of the file, `next_packet` has reported that already. */
    bool is_reported = self->is_cut && self->packet_offset + self->in.end / 8 > self->file_size &&
                       self->packet_offset + self->in.needed / 8 >= self->file_size;
    if (!is_reported)
        note_damage(self, offset, "an event %s; the rest of its packet is skipped", cause);
    self->gaps++;
    self->in.position = self->in.end = self->event_start;
    self->in.limit = 0;
}

/* Handle an event that did not decode. Returns true to try again, or false if the rest of the packet was skipped. */
static bool recover(Stream *self, Outcome outcome, uint64_t restart)
{
    const char *cause = prepare_retry(self, outcome, restart, MAX_EVENT_SIZE);
    if (cause)
        skip_rest_of_packet(self, cause);
    return !cause;
}

bool stream_decode(Stream *self, Value *values)
{
    Input *in = &self->in;
    const EventClass *event = self->event;
    const Field *common = self->class->event_context;
    uint64_t start = in->position;
    self->registers[EVENT_ID] = event->id;
    Outcome outcome;
    do {
        in->used = in->empty_items = 0;
        outcome = common ? decode_members(in, common, values + event->packet_end) : DECODED;
        if (event->context && outcome == DECODED)
            outcome = decode_members(in, event->context, values + event->common_end);
        if (event->payload && outcome == DECODED)
            outcome = decode_members(in, event->payload, values + event->payload_start);
        if (outcome == DECODED && in->position != self->event_start)
            return true;
    } while (recover(self, outcome, start));
    return false;
}

static const EventClass *find_event_class(const StreamClass *class, uint64_t id)
{
    if (id < class->event_count && class->events[id].id == id)
        return &class->events[id];
    for (uint32_t low = 0, high = class->event_count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (class->events[middle].id == id)
            return &class->events[middle];
        if (class->events[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static bool read_event_header(Stream *self)
{
    Input *in = &self->in;
    const StreamClass *class = self->class;
    uint64_t clock = in->clock;
    self->event_start = in->position;
    /* With no id in the header, the stream has one class. */
    self->registers[EVENT_ID] = class->event_count == 1 ? class->events->id : 0;
    while (class->event_header) {
        Value header;
        in->used = in->empty_items = 0;
        Outcome outcome = decode_field(in, class->event_header, &header);
        if (outcome == DECODED)
            break;
        in->clock = clock;
        if (!recover(self, outcome, self->event_start))
            return false;
    }
    int64_t time = class->has_clock ? to_time(class, in->clock) : 0;
    const char *cause = NULL;
    if (!(self->event = find_event_class(class, self->registers[EVENT_ID])))
        cause = "has an id that the metadata does not declare";
    else if (time > self->plausible_end || (time < self->time && time < self->plausible_begin))
        cause = "has a time far outside its packet's";
    if (cause) {
        in->clock = clock;
        in->needed = 0;
        skip_rest_of_packet(self, cause);
        return false;
    }
    if (time < self->time && !self->stepped_back) {
        note_damage(self, self->packet_offset + self->event_start / 8,
                    "an event is older than the one before it");
        self->stepped_back = true;
    }
    self->time = time;
    return true;
}

bool stream_advance_slowly(Stream *self)
{
    for (;;) {
        if (self->in.position >= self->in.end) {
            if (!next_packet(self))
                break;
        } else if (read_event_header(self)) {
            return true;
        }
    }
    release_buffers(self);
    return false;
}

/* Walk one stream's files, packets and events. */
#include "stream.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "packet.h"

#define MAX_DAMAGE_PER_STREAM 100
#define MAX_PACKET_HEAD ((size_t)1 << 20)
/* Old versions of LTTng and barectf write events a little outside their packet's times. */
#define TIME_MARGIN NS_PER_S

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
    return self->registers ? 0 : -1;
}

static void release_buffers(Stream *self)
{
    free(self->window), free(self->packet_head), free(self->shown);
    free(self->arena.values), free(self->packet_arena.values);
    self->window = self->packet_head = NULL;
    self->shown = NULL;
    self->arena = self->packet_arena = (Arena){0};
    self->window_size = self->window_capacity = 0;
}

void stream_free(Stream *self)
{
    release_buffers(self);
    free(self->registers);
}

void journal_free(Journal *journal)
{
    free(journal->losses), free(journal->damage);
}

/* A new last item of an array whose capacity is the power of two at or above its count. */
static void *append(void *array_pointer, size_t *count, size_t size)
{
    char *array;
    memcpy(&array, array_pointer, sizeof array);
    if ((*count & (*count - 1)) == 0 && !(array = realloc(array, (*count ? *count * 2 : 1) * size)))
        return NULL;
    memcpy(array_pointer, &array, sizeof array);
    return array + (*count)++ * size;
}

__attribute__((format(printf, 3, 4))) static void note_damage(Stream *self, uint64_t offset, const char *format, ...)
{
    self->gaps++;
    if (self->damage_count > MAX_DAMAGE_PER_STREAM)
        return;
    Damage *damage = append(&self->journal->damage, &self->journal->damage_count, sizeof *damage);
    if (!damage)
        return;
    *damage = (Damage){self->index, self->file, offset, "more damage follows, which is not listed"};
    if (self->damage_count++ == MAX_DAMAGE_PER_STREAM)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(damage->cause, sizeof damage->cause, format, arguments);
    va_end(arguments);
}

/* The window */

static ssize_t read_file(Stream *self, uint64_t offset, size_t size)
{
    int fd = open(self->files[self->file], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    ssize_t done = fd < 0 || fstat(fd, &status) < 0 ? -1 : 0;
    if (done == 0) {
        self->file_size = status.st_size;
        size_t left = offset < self->file_size ? self->file_size - offset : 0;
        size = size < left ? size : left;
        if (size > self->window_capacity || !self->window) {
            free(self->window);
            self->window = malloc(size + SLACK);
            self->window_capacity = self->window ? size : 0;
            done = self->window ? 0 : -1;
        }
    }
    while (done >= 0 && (size_t)done < size) {
        ssize_t more = pread(fd, self->window + done, size - done, offset + done);
        if (more == 0)
            self->file_size = offset + (size = done);
        else if (more > 0 || errno != EINTR)
            done = more < 0 ? -1 : done + more;
    }
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
    return done;
}

/* Move the window to an offset. It gets `least` bytes or more, if the file has them. */
static bool move_window(Stream *self, uint64_t offset, size_t least)
{
    ssize_t size = read_file(self, offset, least > self->window_step ? least : self->window_step);
    self->is_file_known = true;
    self->window_offset = offset;
    self->window_size = size < 0 ? 0 : size;
    if (size < 0) {
        char text[80];
        note_damage(self, offset, "%s", strerror_r(errno, text, sizeof text));
        self->file_size = 0;
        return false;
    }
    memset(self->window + size, 0, SLACK);
    return true;
}

static uint64_t window_end(const Stream *self)
{
    return self->window_offset + self->window_size;
}

static void count_progress(Stream *self, uint64_t offset)
{
    if (offset > self->counted) {
        self->journal->bytes_read += offset - self->counted;
        self->counted = offset;
    }
}

static void aim_input(Stream *self)
{
    uint64_t limit = window_end(self) > self->packet_offset ? (window_end(self) - self->packet_offset) * 8 : 0;
    self->in.origin = (uintptr_t)self->window + self->packet_offset - self->window_offset;
    self->in.limit = limit < self->in.end ? limit : self->in.end;
}

static bool grow_arena(Arena *arena, size_t least)
{
    size_t capacity = least * 2 + 16 < MAX_VALUES ? least * 2 + 16 : MAX_VALUES;
    free(arena->values);
    arena->values = malloc(capacity * sizeof(Value));
    arena->capacity = arena->values ? capacity : 0;
    return arena->values;
}

/* Get what a decoding lacked, so that it can start again at `restart`. NULL, or why it cannot. */
static const char *provide(Stream *self, Outcome outcome, uint64_t restart, size_t most)
{
    Input *in = &self->in;
    in->position = restart;
    if (outcome == NEEDS_VALUES)
        return grow_arena(in->arena, in->needed) ? NULL : "does not fit in memory";
    if (outcome == BAD_TAG)
        return "has a variant whose tag chooses no option";
    if (outcome == TOO_MANY_VALUES)
        return "has more array items than the limit";
    if (outcome == DECODED)
        return "takes no space";
    if (in->needed > in->end)
        return "runs past the end of its packet";
    uint64_t offset = self->packet_offset + restart / 8, size = in->needed / 8 + (in->needed % 8 > 0) - restart / 8;
    if (offset + size > self->file_size)
        return "is cut short by the end of the file";
    if (size > most)
        return "is larger than the limit";
    count_progress(self, offset);
    if (!move_window(self, offset, size * 2 < most ? size * 2 : most) || self->window_size < size)
        return "is cut short by the end of the file";
    aim_input(self);
    return NULL;
}

/* Packets */

static int64_t to_time(const StreamClass *class, uint64_t cycles)
{
    int64_t time;
    if (class->frequency != NS_PER_S) {
        /* In floating point, to round as babeltrace2 does. */
        double ns = 1e9 * (double)cycles / (double)class->frequency;
        cycles = ns < 0x1p64 ? (uint64_t)ns : UINT64_MAX;
    }
    return __builtin_add_overflow(cycles, class->offset, &time) ? INT64_MAX : time;
}

static const StreamClass *find_stream_class(const Decoder *decoder, uint64_t id)
{
    if (!decoder->role_bits[STREAM_ID])
        return decoder->stream_count == 1 ? decoder->streams : NULL;
    for (uint32_t i = 0; i < decoder->stream_count; i++)
        if (decoder->streams[i].id == id)
            return &decoder->streams[i];
    return NULL;
}

static bool has_magic(const Stream *self)
{
    return self->decoder->role_bits[MAGIC] == 32;
}

/* Decode the packet's header and context. `cause` is set if they decode and are wrong. */
static Outcome decode_head(Stream *self, Value *context, const char **cause)
{
    Input *in = &self->in;
    Value header;
    in->position = in->used = in->empty_items = 0;
    Outcome outcome = DECODED;
    if (self->decoder->packet_header)
        outcome = decode_field(in, self->decoder->packet_header, &header);
    if (outcome != DECODED)
        return outcome;
    const StreamClass *class = find_stream_class(self->decoder, self->registers[STREAM_ID]);
    if (has_magic(self) && (uint32_t)self->registers[MAGIC] != CTF_MAGIC)
        *cause = "does not start with CTF's magic number";
    else if (!class)
        *cause = "names a stream that the metadata does not declare";
    else if ((self->class = class)->packet_context)
        return decode_field(in, class->packet_context, context);
    return DECODED;
}

/* Text in the context must outlive the window, so it is decoded again from a copy. */
static const char *keep_context(Stream *self, uint64_t clock)
{
    const Field *scope = self->class->packet_context;
    size_t size = (self->in.position + 7) / 8;
    free(self->packet_head), free(self->shown);
    self->packet_head = calloc(1, size + SLACK);
    self->shown = malloc((scope->member_count + 1) * sizeof(Value));
    if (!self->packet_head || !self->shown)
        return "does not fit in memory";
    self->in.origin = (uintptr_t)memcpy(self->packet_head, (const void *)self->in.origin, size);
    self->in.limit = self->in.position;
    self->in.clock = clock;
    Value context;
    const char *cause = NULL;
    if (decode_head(self, &context, &cause) != DECODED || cause)
        return "refers to a field that it does not have";
    for (uint32_t i = 0, count = 0; i < scope->member_count; i++)
        if (!has_role(&scope->members[i]))
            self->shown[count++] = context.items[i];
    return NULL;
}

static const char *read_head(Stream *self)
{
    Input *in = &self->in;
    if (self->packet_offset < self->window_offset || self->packet_offset >= window_end(self))
        if (!move_window(self, self->packet_offset, 0))
            return "cannot be read";
    in->arena = &self->packet_arena;
    in->end = (uint64_t)1 << 62;
    aim_input(self);
    const char *cause = NULL;
    uint64_t clock = in->clock;
    Value context;
    for (Outcome outcome; !cause && (outcome = decode_head(self, &context, &cause)) != DECODED; in->clock = clock)
        cause = provide(self, outcome, 0, MAX_PACKET_HEAD);
    return cause || !self->class->packet_context ? cause : keep_context(self, clock);
}

/* Read the header of the packet at `packet_offset`. NULL, or what is wrong with it. */
static const char *open_packet(Stream *self)
{
    const char *cause = read_head(self);
    if (cause)
        return cause;
    const uint8_t *has = self->class->role_bits;
    uint64_t content = self->registers[CONTENT_SIZE], total = self->registers[PACKET_SIZE];
    if (!has[PACKET_SIZE])
        total = has[CONTENT_SIZE] ? aligned(content, 8) : (self->file_size - self->packet_offset) * 8;
    if (!has[CONTENT_SIZE])
        content = total;
    if (total == 0 || total % 8 || total >> 62 || content > total || content < self->in.position)
        return "has impossible sizes";
    self->packet_size = total / 8;
    self->in.end = content;
    self->in.arena = &self->arena;
    aim_input(self);
    return NULL;
}

bool stream_peek(Stream *self)
{
    return !read_head(self);
}

/* The offset of the next magic number from some offset on, or the file's size. */
static uint64_t find_magic(Stream *self, uint64_t offset)
{
    const Field *first = has_magic(self) ? self->decoder->packet_header->members : NULL;
    if (!first || first->store != MAGIC)
        return self->file_size;
    uint32_t magic = first->big_endian ? htobe32(CTF_MAGIC) : htole32(CTF_MAGIC);
    while (offset + sizeof magic <= self->file_size) {
        if (offset < self->window_offset || offset + sizeof magic > window_end(self))
            if (!move_window(self, offset, 0) || self->window_size < sizeof magic)
                break;
        const char *start = self->window + (offset - self->window_offset);
        const char *found = memmem(start, window_end(self) - offset, &magic, sizeof magic);
        if (found)
            return offset + (found - start);
        offset = window_end(self) - (sizeof magic - 1);
    }
    return self->file_size;
}

/* How far a counter of some width has moved. A step back is no loss: the stream began again. */
static uint64_t increase(uint64_t before, uint64_t now, unsigned bits)
{
    uint64_t mask = low_bits(bits), step = (now - before) & mask;
    return now < before && step > mask / 2 ? 0 : step;
}

static void note_loss(Stream *self, uint64_t events, uint64_t packets, int64_t begin, int64_t end)
{
    Loss *loss = events || packets ? append(&self->journal->losses, &self->journal->loss_count, sizeof *loss) : NULL;
    if (loss)
        *loss = (Loss){self->index, self->file, events, packets, begin, end};
}

/* Take in the times and counts of a packet that was just opened. False if its events are not wanted. */
static bool enter_packet(Stream *self)
{
    const StreamClass *class = self->class;
    const uint8_t *has = class->role_bits;
    const uint64_t *registers = self->registers;
    int64_t begin = has[TIMESTAMP_BEGIN] ? to_time(class, self->in.clock) : NO_TIME, end = NO_TIME;
    /* After a crash, LTTng leaves the end at 0. */
    if (has[TIMESTAMP_BEGIN] == 64 && has[TIMESTAMP_END] == 64 && registers[TIMESTAMP_END] &&
        registers[TIMESTAMP_END] >= self->in.clock)
        end = to_time(class, registers[TIMESTAMP_END]);

    uint64_t events = 0, packets = 0;
    if (has[PACKET_SEQ_NUM] && self->has_previous) {
        /* Snapshots of one session repeat each other's packets. */
        if (self->file != self->previous_file && registers[PACKET_SEQ_NUM] <= self->sequence && end != NO_TIME &&
            begin < self->previous_end && end <= self->previous_end)
            return false;
        packets = increase(self->sequence, registers[PACKET_SEQ_NUM], has[PACKET_SEQ_NUM]);
        packets -= packets > 0;
    }
    if (has[EVENTS_DISCARDED])
        events = increase(self->discarded, registers[EVENTS_DISCARDED], has[EVENTS_DISCARDED]);
    note_loss(self, events, 0, self->has_previous ? self->previous_end : begin, end);
    note_loss(self, 0, packets, self->previous_end, begin);
    /* CTF says only that events were lost between the ends of two packets, so every step there is suspect. */
    self->gaps += self->is_lossy || events || packets;
    self->is_lossy = events > 0;

    self->has_previous = true;
    self->previous_file = self->file;
    self->previous_end = end;
    self->sequence = registers[PACKET_SEQ_NUM];
    self->discarded = registers[EVENTS_DISCARDED];
    self->stepped_back = false;
    self->plausible_begin = begin < NO_TIME + TIME_MARGIN ? NO_TIME : begin - TIME_MARGIN;
    self->plausible_end = end == NO_TIME || end >= INT64_MAX - TIME_MARGIN ? INT64_MAX - 1 : end + TIME_MARGIN;
    return !self->skips_events && self->plausible_end >= self->skip_before;
}

static void leave_packet(Stream *self)
{
    uint64_t end = self->packet_offset + self->packet_size;
    if (self->is_cut) {
        /* The size may be what is damaged, and then more packets follow the content. */
        uint64_t content_end = self->packet_offset + (self->in.position + 7) / 8;
        end = find_magic(self, content_end > self->packet_offset ? content_end : content_end + 1);
    }
    self->packet_offset = end;
    self->in_packet = false;
    self->in.position = self->in.limit = self->in.end = 0;
    count_progress(self, end < self->file_size ? end : self->file_size);
}

static bool next_packet(Stream *self)
{
    for (bool is_lost = false; self->file < self->file_count;) {
        if (self->in_packet)
            leave_packet(self);
        if (!self->is_file_known)
            move_window(self, 0, 0);
        if (self->packet_offset >= self->file_size) {
            count_progress(self, self->file_size);
            self->file++;
            self->packet_offset = self->counted = 0;
            self->is_file_known = is_lost = false;
            continue;
        }
        uint64_t clock = self->in.clock;
        const char *cause = open_packet(self);
        if (cause) {
            if (!is_lost)
                note_damage(self, self->packet_offset, "a packet's header %s", cause);
            is_lost = true;
            self->in.clock = clock;
            self->packet_offset = find_magic(self, self->packet_offset + 1);
            continue;
        }
        is_lost = false;
        self->in_packet = true;
        /* A file that is still being written may have grown. */
        if (self->packet_offset + self->packet_size > self->file_size)
            move_window(self, self->packet_offset, 0), aim_input(self);
        if ((self->is_cut = self->packet_offset + self->packet_size > self->file_size))
            note_damage(self, self->file_size, "the file ends inside the packet of %llu bytes at offset %llu",
                        (unsigned long long)self->packet_size, (unsigned long long)self->packet_offset);
        if (enter_packet(self))
            return true;
    }
    self->in = (Input){0};
    release_buffers(self);
    return false;
}

/* Events */

static void give_up_packet(Stream *self, const char *cause)
{
    uint64_t offset = self->packet_offset + self->event_start / 8;
    bool is_known = self->is_cut && self->packet_offset + self->in.end / 8 > self->file_size &&
                    self->packet_offset + self->in.needed / 8 >= self->file_size;
    if (!is_known)
        note_damage(self, offset, "an event %s; the rest of its packet is skipped", cause);
    self->gaps++;
    self->in.position = self->in.end = self->event_start;
    self->in.limit = 0;
}

/* Deal with an event that failed to decode. True to try again; false if the packet was given up. */
static bool recover(Stream *self, Outcome outcome, uint64_t restart)
{
    const char *cause = provide(self, outcome, restart, MAX_EVENT_SIZE);
    if (cause)
        give_up_packet(self, cause);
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
        give_up_packet(self, cause);
        return false;
    }
    if (time < self->time && !self->stepped_back) {
        note_damage(self, self->packet_offset + self->event_start / 8, "an event is older than the one before it");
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
                return false;
        } else if (read_event_header(self)) {
            return true;
        }
    }
}

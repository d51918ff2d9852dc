/* A stream's files, grown so that they are valid CTF at every instant.
 *
 * A new window is first written as page-sized empty packets, then mapped, then merged into one packet by a
 * single store. So a kill leaves no zeros and no torn header, and a full disk is an error return, not SIGBUS.
 */
#include "writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

#define STATE_VERSION 1
#define MAX_WINDOW (256 * 1024)
#define RING_SLOTS 8
#define GAP_SIZE (2 * sizeof(struct packet) + 8) /* A window keeps this much free, to report losses in. */
#define PAGES_PER_WRITE 256

Stream *streams[MAX_STREAMS];
int stream_slots;
uint64_t last_serial;

static size_t page_size;
static char *blank; /* Two pages. They are aligned, so that the kernel copies each one whole or not at all. */

static uint64_t whole_pages(uint64_t size)
{
    return (size + page_size - 1) & ~(page_size - 1);
}

static void touch(const volatile void *address)
{
    volatile char *byte = (volatile char *)address;

    *byte = *byte;
}

static char *map(int fd, size_t size, off_t offset)
{
    char *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

    if (mapping == MAP_FAILED)
        return NULL;
    madvise(mapping, size, MADV_DONTFORK);
    if (madvise(mapping, size, MADV_POPULATE_WRITE) < 0 && errno == EFAULT) {
        munmap(mapping, size);
        return NULL;
    }
    return mapping;
}

/* A program may close descriptors that it never opened. Writing to their successors would ruin its files. */
static bool owns_fd(const Stream *stream)
{
    struct stat now;

    return stream->fd >= 0 && fstat(stream->fd, &now) == 0 && now.st_ino == stream->identity.st_ino
        && now.st_dev == stream->identity.st_dev;
}

static void close_file(Stream *stream)
{
    if (owns_fd(stream))
        close(stream->fd);
    stream->fd = -1;
}

static const char *file_path(const Stream *stream, uint64_t number, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s%llu", PyBytes_AS_STRING(stream->stem), (unsigned long long)number);
    return path;
}

static bool open_file(Stream *stream)
{
    char path[PATH_MAX];
    int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | (stream->file_size ? 0 : O_CREAT);

    if (owns_fd(stream))
        return true;
    int fd = open(file_path(stream, stream->file_number, path), flags, 0666);
    /* A program that has closed its standard output must not print into the trace. */
    stream->fd = fd < 0 || fd > STDERR_FILENO ? fd : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd != stream->fd)
        close(fd);
    return stream->fd >= 0 && fstat(stream->fd, &stream->identity) == 0;
}

static void remove_oldest_file(Stream *stream)
{
    char path[PATH_MAX];

    if (stream->tracefile_count && stream->file_number >= stream->tracefile_count
        && unlink(file_path(stream, stream->file_number - stream->tracefile_count, path)) == 0)
        stream->state->removed_files++;
}

/* No two may begin together: where a stream has several files, babeltrace 2.0 sorts packets by that alone. */
static void put_empty_packet(char *place, size_t size, uint64_t now, uint64_t lost)
{
    *(struct packet *)place = (struct packet){
        .magic = CTF_MAGIC,
        .timestamp_begin = now,
        .timestamp_end = now,
        .content_size = 8 * sizeof(struct packet),
        .packet_size = 8 * size,
        .events_discarded = lost,
    };
}

/* Returns how many bytes were written. A `lead` is one more packet at the very start, which has lost nothing. */
static size_t write_empty_packets(const Stream *stream, off_t offset, size_t size, size_t lead)
{
    static struct iovec pages[PAGES_PER_WRITE];
    uint64_t before = clock_now(), now = clock_now();
    size_t done = 0;

    put_empty_packet(blank, lead, before, 0);
    put_empty_packet(blank + lead, page_size - lead, now, stream->state->lost);
    put_empty_packet(blank + page_size, page_size, now, stream->state->lost);
    while (done < size) {
        size_t count = Py_MIN((size - done) / page_size, PAGES_PER_WRITE);

        for (size_t i = 0; i < count; i++)
            pages[i] = (struct iovec){done + i ? blank + page_size : blank, page_size};
        ssize_t written = pwritev(stream->fd, pages, count, offset + done);
        done += Py_MAX(written, 0);
        if (written != (ssize_t)(count * page_size))
            break;
    }
    return done;
}

static bool move_window(Stream *stream, off_t offset, size_t size, size_t lead)
{
    char *window = map(stream->fd, size, offset);

    if (!window)
        return false;
    if (stream->window)
        munmap(stream->window, stream->window_end - stream->window);
    stream->gap = NULL;
    stream->window = window;
    stream->window_end = window + size;
    stream->packet = (struct packet *)(window + lead);
    stream->cursor = stream->limit = (char *)(stream->packet + 1);
    publish(stream->packet->packet_size, 8 * (size - lead));
    return true;
}

static bool turn_ring(Stream *stream)
{
    volatile struct state *state = stream->state;
    size_t size = state->slot_size;
    off_t offset = state->begun % state->slot_count * size;

    if (!open_file(stream))
        return false;
    publish(state->claimed, state->begun + 1);
    if (write_empty_packets(stream, offset, size, 0) < size || !move_window(stream, offset, size, 0))
        return false;
    stream->file_size = Py_MAX(stream->file_size, offset + size);
    publish(state->begun, state->claimed);
    return true;
}

static bool extend_file(Stream *stream, size_t event_size)
{
    /* Readers take losses from the difference between two packets, so a stream begins with an empty one. */
    size_t lead = stream->total_size ? 0 : sizeof(struct packet);
    size_t least = whole_pages(lead + sizeof(struct packet) + event_size);
    /* An aligned window can be one folio of the page cache, which is quicker to write and to map. */
    size_t size = stream->next_window - stream->file_size % stream->next_window;

    if (stream->max_size) {
        if (stream->total_size + least > stream->max_size)
            return false;
        size = Py_MIN(size, stream->max_size - stream->total_size);
    }
    if (stream->tracefile_size) {
        if (stream->file_size && stream->file_size + least > stream->tracefile_size) {
            close_file(stream);
            stream->file_number++;
            stream->file_size = 0;
        }
        size = Py_MIN(size, stream->tracefile_size - stream->file_size);
    }
    if (!open_file(stream))
        return false;
    size_t written = write_empty_packets(stream, stream->file_size, Py_MAX(size, least), lead);
    size = written & ~(page_size - 1);
    if (size < least || !move_window(stream, stream->file_size, size, lead))
        size = 0;
    /* What is cut off here was never mapped. */
    if (written > size && ftruncate(stream->fd, stream->file_size + size) < 0)
        stream->max_size = page_size;
    if (!size)
        return false;
    if (!stream->file_size)
        remove_oldest_file(stream);
    stream->file_size += size;
    stream->total_size += size;
    stream->next_window = Py_MIN(4 * stream->next_window, Py_MAX(MAX_WINDOW, page_size));
    return true;
}

static bool grow(Stream *stream, size_t size)
{
    uint64_t now = coarse_now(), slot_size = stream->state->slot_size;

    if (!stream->stem || now < stream->starved_until || (slot_size && sizeof(struct packet) + size > slot_size))
        return false;
    if (slot_size ? turn_ring(stream) : extend_file(stream, size))
        return true;
    stream->starved_until = now + TICK_NS;
    return false;
}

/* Writeback protects the pages that it has cleaned, so each one is touched before an event is stored in it. */
bool stream_make_room(Stream *stream, size_t size)
{
    if (size + GAP_SIZE > (size_t)(stream->window_end - stream->cursor) && !grow(stream, size + GAP_SIZE))
        return false;
    while (stream->limit < stream->cursor + size) {
        touch(stream->limit);
        stream->limit = Py_MIN((char *)whole_pages((uintptr_t)stream->limit + 1), stream->window_end - GAP_SIZE);
    }
    touch(stream->packet);
    touch(&stream->state->lost);
    return true;
}

void streams_touch(void)
{
    for (int slot = 0; slot < stream_slots; slot++) {
        Stream *stream = streams[slot];

        if (stream && stream->packet) {
            stream->limit = stream->cursor;
            touch(&stream->state->lost);
        }
    }
}

/* Losses get an empty packet of their own, which tells readers exactly where the gap is. */
static void open_gap(Stream *stream, uint64_t now)
{
    char *gap = (char *)(((uintptr_t)stream->cursor + 7) & ~7ul), *next = gap + sizeof(struct packet);
    char *end = (char *)stream->packet + stream->packet->packet_size / 8;

    put_empty_packet(gap, next - gap, now, stream->state->lost);
    put_empty_packet(next, end - next, now, stream->state->lost);
    publish(stream->packet->packet_size, 8 * (gap - (char *)stream->packet));
    stream->gap = (struct packet *)gap;
    stream->packet = (struct packet *)next;
    stream->cursor = stream->limit = (char *)(stream->packet + 1);
}

static bool is_after_gap(const Stream *stream)
{
    return stream->gap && stream->cursor == (char *)(stream->gap + 2);
}

void stream_lose(Stream *stream)
{
    volatile struct state *state = stream->state;

    if (stream->closed || state->sealed)
        return;
    if (!is_after_gap(stream) && (stream->packet || grow(stream, GAP_SIZE))
        && (size_t)(stream->window_end - stream->cursor) >= GAP_SIZE)
        open_gap(stream, clock_now());
    uint64_t lost = ++state->lost;
    if (!stream->packet)
        return;
    uint64_t now = clock_now();
    publish(stream->packet->timestamp_end, now);
    publish(stream->packet->events_discarded, lost);
    if (is_after_gap(stream)) {
        publish(stream->packet->timestamp_begin, now);
        publish(stream->gap->timestamp_end, now);
        publish(stream->gap->events_discarded, lost);
    }
}

/* For an event of which it cannot be learnt where it belongs. */
void streams_lose(void)
{
    for (int slot = 0; slot < stream_slots; slot++)
        if (streams[slot])
            stream_lose(streams[slot]);
}

static void forget_files(Stream *stream)
{
    close_file(stream);
    stream->closed = true;
    stream->state = &stream->unshared;
    stream->packet = stream->gap = NULL;
    stream->cursor = stream->limit = stream->window = stream->window_end = NULL;
}

void streams_after_fork(void)
{
    for (int slot = 0; slot < stream_slots; slot++) {
        if (streams[slot]) {
            forget_files(streams[slot]);
            streams[slot]->unshared.lost = 0;
        }
    }
}

static PyObject *stream_close(Stream *stream, PyObject *Py_UNUSED(unused))
{
    if (stream->window)
        munmap(stream->window, stream->window_end - stream->window);
    if (stream->state != &stream->unshared)
        munmap((void *)stream->state, page_size);
    forget_files(stream);
    if (streams[stream->slot] == stream) {
        streams[stream->slot] = NULL;
        lanes_close(stream->slot);
    }
    Py_CLEAR(stream->task_switch);
    Py_CLEAR(stream->open_reader);
    Py_RETURN_NONE;
}

/* The mapping keeps the lock, which tells the session that this writer lives, after the descriptor is closed. */
static PyObject *stream_open(Stream *stream, PyObject *args)
{
    const char *state_path;
    PyObject *stem;
    char *mapping = NULL;

    if (!PyArg_ParseTuple(args, "yS", &state_path, &stem))
        return NULL;
    if (stream->closed || stream->stem)
        Py_RETURN_NONE;
    int fd = open(state_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (flock(fd, LOCK_SH | LOCK_NB) == 0 && write(fd, &stream->unshared, sizeof(struct state)) > 0)
        mapping = map(fd, page_size, 0);
    if (!mapping) {
        PyErr_SetFromErrno(PyExc_OSError);
        unlink(state_path);
    }
    close(fd);
    if (!mapping)
        return NULL;
    stream->state = (struct state *)mapping;
    stream->stem = Py_NewRef(stem);
    stream->unshared.lost = 0;
    Py_RETURN_NONE;
}

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    unsigned long long ring_size, tracefile_size, tracefile_count, max_size;
    unsigned counter_count;
    PyObject *open_reader;
    int slot = 0;

    if (!PyArg_ParseTuple(
            args, "IOKKKK", &counter_count, &open_reader, &ring_size, &tracefile_size, &tracefile_count, &max_size))
        return NULL;
    while (slot < MAX_STREAMS && streams[slot])
        slot++;
    if (slot == MAX_STREAMS || counter_count > MAX_CONTEXTS)
        return PyErr_Format(PyExc_OverflowError, "more than %d channels, or counters in one", MAX_STREAMS);
    if (!blank) {
        page_size = sysconf(_SC_PAGESIZE);
        if (!(blank = aligned_alloc(page_size, 2 * page_size)))
            return PyErr_NoMemory();
        memset(blank, 0, 2 * page_size);
    }
    Stream *stream = (Stream *)type->tp_alloc(type, 0);
    if (!stream)
        return NULL;
    stream->fd = -1;
    stream->state = &stream->unshared;
    stream->unshared.version = STATE_VERSION;
    if (ring_size) {
        stream->unshared.slot_count = Py_MAX(2, Py_MIN(ring_size / page_size, RING_SLOTS));
        stream->unshared.slot_size = whole_pages((ring_size - 1) / stream->unshared.slot_count + 1);
    }
    stream->counter_count = counter_count;
    stream->open_reader = Py_NewRef(open_reader);
    stream->next_window = page_size;
    stream->tracefile_size = whole_pages(tracefile_size);
    stream->tracefile_count = tracefile_count;
    stream->max_size = max_size ? Py_MAX(max_size & ~(page_size - 1), page_size) : 0;
    stream->serial = ++last_serial;
    stream->slot = slot;
    streams[slot] = stream;
    stream_slots = Py_MAX(stream_slots, slot + 1);
    return (PyObject *)stream;
}

static void stream_dealloc(Stream *stream)
{
    Py_DECREF(stream_close(stream, NULL));
    Py_XDECREF(stream->stem);
    Py_TYPE(stream)->tp_free(stream);
}

static PyObject *stream_set_task_switch(Stream *stream, PyObject *binding)
{
    if (!Py_IS_TYPE(binding, &Binding_Type))
        return PyErr_Format(PyExc_TypeError, "expected a Binding");
    Py_XSETREF(stream->task_switch, (Binding *)Py_NewRef(binding));
    Py_RETURN_NONE;
}

PyTypeObject Stream_Type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.writer.Stream",
    .tp_basicsize = sizeof(Stream),
    .tp_new = stream_new,
    .tp_dealloc = (destructor)stream_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"open", (PyCFunction)stream_open, METH_VARARGS, NULL},
        {"close", (PyCFunction)stream_close, METH_NOARGS, NULL},
        {"set_task_switch", (PyCFunction)stream_set_task_switch, METH_O, NULL},
        {0},
    },
    .tp_members = (PyMemberDef[]){
        {"unreported", T_ULONGLONG, offsetof(Stream, unshared.lost), READONLY, NULL},
        {0},
    },
};

/* Write packets to a file for each CPU, in the layout of trace/model.py. */
#include "converter.h"

#include <unistd.h>

#include "packet.h"

#define PACKET_SIZE ((size_t)32 << 10)

static size_t head_size(const Converter *self)
{
    return 8 * sizeof(uint64_t) + (self->has_cpus ? sizeof(uint32_t) : 0);
}

static Stream *new_stream(Converter *self, uint32_t cpu)
{
    Stream **streams = realloc(self->streams, (self->stream_count + 1) * sizeof *streams);
    if (!streams)
        return PyErr_NoMemory(), NULL;
    self->streams = streams;
    PyObject *file = PyObject_CallMethod(self->owner, "new_stream", NULL);
    int fd = file ? PyObject_AsFileDescriptor(file) : -1;
    Py_XDECREF(file);
    if (fd < 0)
        return NULL;
    Stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return PyErr_NoMemory(), NULL;
    *stream = (Stream){.fd = fd, .cpu = cpu, .index = self->stream_count, .packet.size = head_size(self)};
    return streams[self->stream_count++] = stream;
}

/* Time must not go backwards in a stream. So a record that comes late goes to another stream of its CPU. */
Stream *stream_for(Converter *self, uint32_t cpu, uint64_t time)
{
    if (self->has_cpus < 0) {
        self->has_cpus = true;
        for (uint32_t i = 0; i < self->attr_count; i++)
            self->has_cpus &= !!(self->attrs[i]->sample_type & PERF_SAMPLE_CPU);
    }
    cpu = !self->has_cpus ? 0 : cpu == NO_CPU ? UINT32_MAX : cpu;
    for (int number = 0;; number++) {
        Stream **stream = pair_add(&self->streams_by_cpu, cpu, number);
        if (!stream)
            return PyErr_NoMemory(), NULL;
        if (!*stream)
            return *stream = new_stream(self, cpu);
        if ((*stream)->last <= time || number == STREAMS_PER_CPU - 1)
            return *stream;
    }
}

static int write_packet(Converter *self, Stream *stream)
{
    if (!reserve(&stream->packet, 0))
        return -1;
    uint8_t *out = stream->packet.bytes;
    size_t size = stream->packet.size;
    PUT(out, uint32_t, CTF_MAGIC);
    PUT(out, uint32_t, 0);
    const uint64_t words[] = {stream->index, stream->first, stream->last,      size * 8,
                              size * 8,      stream->lost,  stream->sequence++};
    memcpy(out, words, sizeof words);
    if (self->has_cpus)
        memcpy(out + sizeof words, &stream->cpu, sizeof stream->cpu);
    for (size_t done = 0; done < size;) {
        ssize_t more = write(stream->fd, stream->packet.bytes + done, size - done);
        if (more < 0 && errno != EINTR)
            return PyErr_SetFromErrno(PyExc_OSError), -1;
        done += Py_MAX(more, 0);
    }
    stream->packet.size = head_size(self);
    return 0;
}

int end_packet(Converter *self, Stream *stream)
{
    return stream->packet.size > head_size(self) ? write_packet(self, stream) : 0;
}

uint8_t *begin_event(Converter *self, Stream *stream, uint16_t class, const Record *record, size_t size)
{
    uint8_t *out = reserve(&stream->packet, sizeof class + sizeof record->time + NAME_SIZE + size);
    if (!out)
        return NULL;
    if (stream->packet.size == head_size(self))
        stream->first = stream->last = record->time;
    stream->last = Py_MAX(stream->last, record->time);
    PUT(out, uint16_t, class);
    PUT(out, uint64_t, record->time);
    const char *name = pair_find(&self->names, (uint32_t)record->tid, 0);
    memcpy(out, name ? name : record->tid ? (char[NAME_SIZE]){0} : (char[NAME_SIZE]){"swapper"}, NAME_SIZE);
    return out + NAME_SIZE;
}

int end_event(Converter *self, Stream *stream, const uint8_t *end)
{
    stream->packet.size = end - stream->packet.bytes;
    return stream->packet.size < PACKET_SIZE ? 0 : write_packet(self, stream);
}

/* Write a loss as an empty packet that begins and ends at `time`. The reader then puts it between its neighbours. */
int write_loss(Converter *self, uint32_t cpu, uint64_t time, uint64_t count)
{
    Stream *stream = stream_for(self, cpu, time);
    if (!stream || end_packet(self, stream) < 0)
        return -1;
    stream->first = stream->last = Py_MAX(stream->last, time);
    stream->lost += count;
    return write_packet(self, stream);
}

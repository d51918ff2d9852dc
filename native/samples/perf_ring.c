/* Copy records out of a mapped perf ring. */
#include "perf_ring.h"

void copy_out(void *to, const struct perf_event_mmap_page *page, size_t size)
{
    const char *data = (const char *)page + page->data_offset;
    size_t start = page->data_tail & (page->data_size - 1), first = Py_MIN(size, page->data_size - start);

    memcpy(to, data + start, first);
    memcpy((char *)to + first, data, size - first);
}

PyObject *take_records(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer ring;

    if (!PyArg_ParseTuple(args, "w*", &ring))
        return NULL;
    struct perf_event_mmap_page *page = ring.buf;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    PyObject *records = PyBytes_FromStringAndSize(NULL, head - page->data_tail);

    if (records) {
        copy_out(PyBytes_AS_STRING(records), page, PyBytes_GET_SIZE(records));
        __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
    }
    PyBuffer_Release(&ring);
    return records;
}

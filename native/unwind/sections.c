/* The .eh_frame sections that Python has handed over, each indexed once. */
#include "sections.h"

#include <elf.h>

const Frames *sections_get(PairTable *self, PyObject *bytes, uint64_t address)
{
    Section *section = pair_add(self, (uintptr_t)bytes, address);
    if (section && !section->bytes) {
        const uint8_t *start = (const uint8_t *)PyBytes_AS_STRING(bytes);
        section->frames = (Frames){.section = {start, start + PyBytes_GET_SIZE(bytes), false}, .address = address};
        section->bytes = frames_index(&section->frames) ? Py_NewRef(bytes) : NULL;
    }
    return section && section->bytes ? &section->frames : (PyErr_NoMemory(), NULL);
}

void sections_clear(PairTable *self)
{
    for (size_t i = 0; i < self->capacity; i++) {
        Section *section = pair_value(self, i);
        free(section->frames.functions);
        Py_XDECREF(section->bytes);
    }
    pair_clear(self);
}

bool machine_of(int number, Machine *machine)
{
    if (number != EM_X86_64 && number != EM_AARCH64)
        return PyErr_Format(PyExc_ValueError, "cannot unwind the stacks of ELF machine %d", number), false;
    *machine = number == EM_X86_64 ? (Machine){.sp = 7, .fp = 6, .ip = 16} : (Machine){31, 29, 32, true};
    return true;
}

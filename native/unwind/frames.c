/* Interpret .eh_frame, as DWARF 5 (6.4) and the Linux Standard Base describe it. */
#include "frames.h"

#include <stdlib.h>

enum { MAX_REMEMBERED = 8 };

/* DW_CFA_* */
enum {
    NOP, SET_LOC, ADVANCE_LOC1, ADVANCE_LOC2, ADVANCE_LOC4, OFFSET_EXTENDED, RESTORE_EXTENDED, UNDEFINE, SAME_VALUE,
    REGISTER, REMEMBER_STATE, RESTORE_STATE, DEF_CFA, DEF_CFA_REGISTER, DEF_CFA_OFFSET, DEF_CFA_EXPRESSION, EXPRESSION,
    OFFSET_EXTENDED_SF, DEF_CFA_SF, DEF_CFA_OFFSET_SF, VAL_OFFSET, VAL_OFFSET_SF, VAL_EXPRESSION,
    NEGATE_RA_STATE = 0x2d, ARGS_SIZE, NEGATIVE_OFFSET_EXTENDED,
    ADVANCE_LOC = 0x40, OFFSET = 0x80, RESTORE = 0xc0,
};

/* DW_EH_PE_* */
enum { ENCODED_SIZE = 0x07, ENCODED_SIGNED = 0x08, ENCODED_BASE = 0x70, FROM_HERE = 0x10 };

/* A function's entry (FDE), together with the common entry (CIE) that it refers to. */
typedef struct {
    uint64_t start, size, code_step, data_step, return_register;
    uint8_t encoding;
    bool is_signal;
    Input common, own; /* the instructions of the CIE and of the FDE */
} Entry;

static uint64_t read_pointer(const Frames *self, Input *in, uint8_t encoding)
{
    static const uint8_t sizes[8] = {8, 0, 2, 4, 8};
    uint64_t base = (encoding & ENCODED_BASE) == FROM_HERE ? self->address + (in->at - self->section.at) : 0;
    size_t size = sizes[encoding & ENCODED_SIZE];
    in->is_bad |= (encoding & ENCODED_BASE) > FROM_HERE;
    if (!size)
        return base + read_leb128(in, encoding & ENCODED_SIGNED);
    return base + (encoding & ENCODED_SIGNED ? (uint64_t)read_signed(in, size) : read_unsigned(in, size));
}

static Input read_body(Input *in)
{
    uint64_t length = read_unsigned(in, 4);
    return read_part(in, length == UINT32_MAX ? read_unsigned(in, 8) : length);
}

static bool read_common(const Frames *self, Input in, Entry *entry, bool *has_data)
{
    in = read_body(&in);
    uint64_t id = read_unsigned(&in, 4), version = read_unsigned(&in, 1);
    Input letters = read_part(&in, strnlen((const char *)in.at, in.end - in.at < 8 ? in.end - in.at : 8) + 1);
    entry->code_step = read_leb128(&in, false);
    entry->data_step = read_leb128(&in, true);
    entry->return_register = version == 1 ? read_unsigned(&in, 1) : read_leb128(&in, false);
    uint8_t letter = read_unsigned(&letters, 1);
    if (id || (letter && letter != 'z'))
        return false;
    Input data = read_part(&in, (*has_data = letter) ? read_leb128(&in, false) : 0);
    while ((letter = read_unsigned(&letters, 1))) {
        if (letter == 'R')
            entry->encoding = read_unsigned(&data, 1);
        else if (letter == 'P')
            read_pointer(self, &data, read_unsigned(&data, 1) & ~ENCODED_BASE);
        else if (letter == 'L')
            read_unsigned(&data, 1);
        entry->is_signal |= letter == 'S';
    }
    entry->common = in;
    return !in.is_bad && !data.is_bad;
}

/* Read the next entry. Returns false if it is a common entry, or is damaged. */
static bool read_entry(const Frames *self, Input *section, Entry *entry)
{
    Input in = read_body(section);
    const uint8_t *here = in.at;
    uint64_t back = read_unsigned(&in, 4);
    bool has_data;
    *entry = (Entry){0};
    if (!back || back > (size_t)(here - self->section.at) ||
        !read_common(self, (Input){here - back, self->section.end, false}, entry, &has_data))
        return false;
    entry->start = read_pointer(self, &in, entry->encoding);
    entry->size = read_pointer(self, &in, entry->encoding & ~ENCODED_BASE);
    read_part(&in, has_data ? read_leb128(&in, false) : 0);
    entry->own = in;
    return !in.is_bad && entry->size;
}

static int by_start(const void *a, const void *b)
{
    uint64_t first = ((const Function *)a)->start, second = ((const Function *)b)->start;
    return (first > second) - (first < second);
}

bool frames_index(Frames *self)
{
    /* No entry is shorter than 8 bytes. */
    if (!(self->functions = malloc(((self->section.end - self->section.at) / 8 + 1) * sizeof(Function))))
        return false;
    Entry entry;
    for (Input in = self->section; in.at < in.end;) {
        size_t offset = in.at - self->section.at;
        if (read_entry(self, &in, &entry))
            self->functions[self->count++] = (Function){entry.start, offset};
    }
    qsort(self->functions, self->count, sizeof(Function), by_start);
    return true;
}

typedef struct {
    const Frames *frames;
    const Machine *machine;
    Entry entry;
    uint64_t location;
    Rule rule, initial, remembered[MAX_REMEMBERED];
    size_t depth;
    Place ignored; /* for the registers that unwinding does not follow */
} State;

static Place *place_in(State *self, Rule *rule, uint64_t number)
{
    if (number == self->entry.return_register)
        return &rule->return_address;
    return number == self->machine->fp ? &rule->fp : &self->ignored;
}

/* Run an instruction that says where one register is. Returns false for any other instruction. */
static bool place_register(State *self, uint8_t code, uint64_t number, Input *in)
{
    Place *place = place_in(self, &self->rule, number);
    bool is_signed = code == OFFSET_EXTENDED_SF || code == VAL_OFFSET_SF;
    switch (code) {
    case OFFSET:
    case OFFSET_EXTENDED:
    case OFFSET_EXTENDED_SF:
        *place = (Place){.how = AT_OFFSET, .offset = read_leb128(in, is_signed) * self->entry.data_step};
        return true;
    case NEGATIVE_OFFSET_EXTENDED:
        *place = (Place){.how = AT_OFFSET, .offset = -read_leb128(in, false) * self->entry.data_step};
        return true;
    case VAL_OFFSET:
    case VAL_OFFSET_SF:
        *place = (Place){.how = IS_OFFSET, .offset = read_leb128(in, is_signed) * self->entry.data_step};
        return true;
    case RESTORE:
    case RESTORE_EXTENDED:
        *place = *place_in(self, &self->initial, number);
        return true;
    case UNDEFINE:
    case SAME_VALUE:
        *place = (Place){.how = code == UNDEFINE ? UNDEFINED : SAME};
        return true;
    case REGISTER:
        *place = (Place){.how = IN_REGISTER, .base = read_leb128(in, false)};
        return true;
    case EXPRESSION:
    case VAL_EXPRESSION:
        *place = (Place){.how = code == EXPRESSION ? AT_EXPRESSION : IS_EXPRESSION,
                         .expression = read_part(in, read_leb128(in, false))};
        return true;
    }
    return false;
}

static bool execute(State *self, Input *in)
{
    uint8_t code = read_unsigned(in, 1), operand = code & 63;
    Place *frame = &self->rule.frame;
    switch (code & 0xc0 ? code & 0xc0 : code) {
    case NOP:
    case NEGATE_RA_STATE: /* Return addresses are always stripped of their signatures. */
        return true;
    case ARGS_SIZE:
        read_leb128(in, false);
        return true;
    case SET_LOC:
        self->location = read_pointer(self->frames, in, self->entry.encoding);
        return true;
    case ADVANCE_LOC:
        self->location += operand * self->entry.code_step;
        return true;
    case ADVANCE_LOC1:
    case ADVANCE_LOC2:
    case ADVANCE_LOC4:
        self->location += read_unsigned(in, 1 << (code - ADVANCE_LOC1)) * self->entry.code_step;
        return true;
    case OFFSET:
    case RESTORE:
        return place_register(self, code & 0xc0, operand, in);
    case REMEMBER_STATE:
        if (self->depth == MAX_REMEMBERED)
            return false;
        self->remembered[self->depth++] = self->rule;
        return true;
    case RESTORE_STATE:
        if (self->depth == 0)
            return false;
        self->rule = self->remembered[--self->depth];
        return true;
    case DEF_CFA:
    case DEF_CFA_SF:
    case DEF_CFA_REGISTER:
        frame->how = IN_REGISTER;
        frame->base = read_leb128(in, false);
        if (code != DEF_CFA_REGISTER)
            frame->offset = code == DEF_CFA ? read_leb128(in, false) : read_leb128(in, true) * self->entry.data_step;
        return true;
    case DEF_CFA_OFFSET:
    case DEF_CFA_OFFSET_SF:
        frame->offset = code == DEF_CFA_OFFSET ? read_leb128(in, false) : read_leb128(in, true) * self->entry.data_step;
        return true;
    case DEF_CFA_EXPRESSION:
        frame->how = IS_EXPRESSION;
        frame->expression = read_part(in, read_leb128(in, false));
        return true;
    }
    return place_register(self, code, read_leb128(in, false), in);
}

static bool run(State *self, Input in, uint64_t address)
{
    while (in.at < in.end && self->location <= address)
        if (!execute(self, &in))
            return false;
    return !in.is_bad;
}

Rule frames_rule(const Frames *self, const Machine *machine, uint64_t address)
{
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (self->functions[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    State state = {.frames = self, .machine = machine, .rule.frame.how = UNKNOWN};
    if (!low ||
        !read_entry(self, &(Input){self->section.at + self->functions[low - 1].offset, self->section.end, false},
                    &state.entry) ||
        address - state.entry.start >= state.entry.size)
        return (Rule){0};
    state.location = state.entry.start;
    bool is_known = run(&state, state.entry.common, address);
    state.initial = state.rule;
    is_known = is_known && run(&state, state.entry.own, address);
    state.rule.is_known = is_known;
    state.rule.function = (uintptr_t)&self->functions[low - 1];
    state.rule.is_signal = state.entry.is_signal;
    return state.rule;
}

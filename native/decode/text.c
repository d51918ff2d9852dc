/* Write events as the lines that babeltrace2 prints, with the names of a stack at the end. */
#include "cursor.h"
#include "output.h"

#include <time.h>

typedef enum { PLAIN, TIME, EVENT_NAME, FIELD_NAME, VALUE } Style;

static const char *const ESCAPE_CODES[] = {
    [PLAIN] = "\033[0m",       [TIME] = "\033[1;33m", [EVENT_NAME] = "\033[1;35m",
    [FIELD_NAME] = "\033[36m", [VALUE] = "\033[1m",
};

/* For each character that has a short escape, the letter after the backslash. */
static const char ESCAPES[128] = {
    ['\a'] = 'a', ['\b'] = 'b', [033] = 'e',   ['\f'] = 'f',  ['\n'] = 'n', ['\r'] = 'r',
    ['\t'] = 't', ['\v'] = 'v', ['\\'] = '\\', ['\''] = '\'', ['"'] = '"',  ['?'] = '?',
};

typedef struct {
    Output out;
    bool has_colour;
    bool knows_second;
    time_t second;
    struct tm local; /* of `second` */
} Printer;

static inline void set_style(Printer *self, Style style)
{
    if (unlikely(self->has_colour))
        put(&self->out, ESCAPE_CODES[style], strlen(ESCAPE_CODES[style]));
}

/* Escape control characters, so that none reaches the terminal. In a string, escape all of ESCAPES too. */
static void put_escaped(Output *out, const char *text, size_t size, bool is_string)
{
    size_t start = 0;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = text[i];
        if (byte >= 128 || (byte >= ' ' && byte != 127 && !(is_string && ESCAPES[byte])))
            continue;
        put(out, text + start, i - start);
        start = i + 1;
        if (ESCAPES[byte])
            put(out, (char[]){'\\', ESCAPES[byte]}, 2);
        else
            put(out, (char[]){'\\', 'x', '0' + byte / 16, "0123456789abcdef"[byte % 16]}, 4);
    }
    put(out, text + start, size - start);
}

static void put_string(Output *out, const char *text, size_t size)
{
    PUT(out, "\"");
    put_escaped(out, text, size, true);
    PUT(out, "\"");
}

/* Cut a value to its field's size, rounded up to whole digits. So a negative number fills its first digit with ones. */
static uint64_t in_whole_digits(uint64_t value, unsigned bits, unsigned digit_bits)
{
    bits = (bits + digit_bits - 1) / digit_bits * digit_bits;
    return value & low_bits(Py_MIN(bits, 64));
}

static void put_integer(Output *out, const Field *field, uint64_t value)
{
    switch (field->base) {
    case 2:
        PUT(out, "0b");
        put_digits(out, in_whole_digits(value, field->bits, 1), 2, field->bits);
        break;
    case 8:
        PUT(out, "0");
        put_digits(out, in_whole_digits(value, field->bits, 3), 8, 1);
        break;
    case 16:
        PUT(out, "0x");
        put_digits(out, in_whole_digits(value, field->bits, 4), 16, 1);
        break;
    default:
        put_decimal(out, value, field->is_signed);
    }
}

/* Count the labels that a value has. If `out` is not NULL, write them too. */
static uint32_t put_labels(Output *out, const Field *field, uint64_t value)
{
    const Name *last = NULL;
    uint32_t count = 0;
    for (uint32_t i = 0; i < field->range_count; i++) {
        const Range *range = &field->ranges[i];
        bool holds = field->form == BIT_MAP ? (value & range->low) != 0 : range_holds(field, range, value);
        /* The ranges of one label follow each other, and the label is written only once. */
        if (!holds || (last && strcmp(last->text, range->label.text) == 0))
            continue;
        last = &range->label;
        if (out && count)
            PUT(out, ", ");
        if (out)
            put_string(out, last->text, last->size);
        count++;
    }
    return count;
}

static void put_label_set(Output *out, const Field *field, uint64_t value)
{
    PUT(out, "{ ");
    put_labels(out, field, value);
    PUT(out, " }");
}

static void put_enum(Output *out, const Field *field, uint64_t value)
{
    PUT(out, "( ");
    /* Babeltrace 2.1, the first to read CTF 2, puts braces around several labels. */
    if (field->form == MAPPED && put_labels(NULL, field, value) > 1)
        put_label_set(out, field, value);
    else if (!put_labels(out, field, value))
        PUT(out, "<unknown>");
    PUT(out, " : container = ");
    put_integer(out, field, value);
    PUT(out, " )");
}

static void put_bit_map(Output *out, const Field *field, uint64_t value)
{
    put_integer(out, field, value);
    if (put_labels(NULL, field, value)) {
        PUT(out, " ");
        put_label_set(out, field, value);
    }
}

static void put_blob(Output *out, const Value *value)
{
    PUT(out, "{");
    for (uint64_t i = 0; i < value->size; i++) {
        uint8_t byte = value->text[i];
        put(out, (char[]){' ', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]}, 3);
    }
    PUT(out, " }");
}

static void put_scalar(Output *out, const Field *field, const Value *value)
{
    char digits[32];
    if (field->kind == FLOAT)
        put(out, digits, snprintf(digits, sizeof digits, "%g", value->f));
    else if (field->kind == BLOB)
        put_blob(out, value);
    else if (field->kind != INTEGER)
        put_string(out, value->text, value->size);
    else if (field->form == BOOLEAN)
        put_boolean(out, value->u);
    else if (field->form == BIT_MAP)
        put_bit_map(out, field, value->u);
    else if (field->range_count)
        put_enum(out, field, value->u);
    else
        put_integer(out, field, value->u);
}

static void print_value(Printer *, const Field *, const Value *);

static void print_member(Printer *self, const Field *field, const Value *value, bool is_first)
{
    if (!is_first)
        PUT(&self->out, ",");
    PUT(&self->out, " ");
    set_style(self, FIELD_NAME);
    if (likely(field->has_plain_name))
        put(&self->out, field->name.text, field->name.size);
    else
        put_escaped(&self->out, field->name.text, field->name.size, false);
    set_style(self, PLAIN);
    PUT(&self->out, " = ");
    print_value(self, field, value);
}

static void print_value(Printer *self, const Field *field, const Value *value)
{
    Output *out = &self->out;
    switch (field->kind) {
    case ARRAY:
        PUT(out, "[");
        for (uint64_t i = 0; i < value->size; i++) {
            if (i)
                PUT(out, ",");
            PUT(out, " [");
            put_decimal(out, i, false);
            PUT(out, "] = ");
            print_value(self, field->members, &value->items[i]);
        }
        PUT(out, " ]");
        break;
    case STRUCT:
        PUT(out, "{");
        for (uint64_t i = 0, printed = 0; i < value->size; i++)
            if (!has_role(&field->members[i]))
                print_member(self, &field->members[i], &value->items[i], printed++ == 0);
        PUT(out, " }");
        break;
    case VARIANT:
        if (field->members[value->size].kind == ABSENT) {
            PUT(out, "<none>");
            break;
        }
        PUT(out, "{ ");
        print_value(self, &field->members[value->size], value->items);
        PUT(out, " }");
        break;
    default:
        set_style(self, VALUE);
        put_scalar(out, field, value);
        set_style(self, PLAIN);
    }
}

static void print_time(Printer *self, int64_t time, int64_t previous)
{
    Output *out = &self->out;
    time_t second = time / NS_PER_S;
    PUT(out, "[");
    set_style(self, TIME);
    if (time < 0) {
        PUT(out, "-");
        put_decimal(out, -second, false);
    } else {
        if (!self->knows_second || second != self->second)
            localtime_r(&second, &self->local);
        self->knows_second = true, self->second = second;
        put_digits(out, self->local.tm_hour, 10, 2);
        PUT(out, ":");
        put_digits(out, self->local.tm_min, 10, 2);
        PUT(out, ":");
        put_digits(out, self->local.tm_sec, 10, 2);
    }
    PUT(out, ".");
    put_digits(out, llabs(time % NS_PER_S), 10, 9);
    set_style(self, PLAIN);
    if (previous == NO_TIME) {
        PUT(out, "] (+?.????????\?) ");
        return;
    }
    uint64_t delta = time < previous ? (uint64_t)previous - time : (uint64_t)time - previous;
    put(out, time < previous ? "] (-" : "] (+", 4);
    put_decimal(out, delta / NS_PER_S, false);
    PUT(out, ".");
    put_digits(out, delta % NS_PER_S, 10, 9);
    PUT(out, ") ");
}

static void print_event(Printer *self, const Merger *merger, PyObject *origin)
{
    Output *out = &self->out;
    const EventClass *class = merger->class;
    put_escaped(out, PyBytes_AS_STRING(origin), PyBytes_GET_SIZE(origin), false);
    set_style(self, EVENT_NAME);
    put_escaped(out, class->name.text, class->name.size, false);
    set_style(self, PLAIN);
    PUT(out, ": ");
    const uint32_t ends[] = {class->packet_end, class->common_end, class->payload_start, class->field_count};
    const bool is_there[] = {class->packet_end, merger->stream->class->event_context, class->context,
                             class->payload};
    for (uint32_t scope = 0, slot = 0, printed = 0; scope < 4; scope++) {
        if (!is_there[scope])
            continue;
        if (printed++)
            PUT(out, ", ");
        PUT(out, "{");
        for (uint32_t first = slot; slot < ends[scope]; slot++)
            print_member(self, class->fields[slot], &merger->values[slot], slot == first);
        PUT(out, " }");
    }
}

PyObject *print_text(Merger *self, PyObject *args)
{
    PyObject *origins;
    int has_colour;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &origins, &has_colour) || !cursor_claim(&self->base))
        return NULL;
    Printer printer = {.has_colour = has_colour};
    output_reserve(&printer.out, TEXT_CHUNK / 2 + 1024);
    while (printer.out.size < TEXT_CHUNK && !printer.out.has_failed && merger_next(&self->base)) {
        PyObject *origin = PyTuple_GetItem(origins, self->event.stream_index);
        if (!origin || !PyBytes_AsString(origin))
            break;
        if (self->stream->class->has_clock) {
            print_time(&printer, self->event.timestamp, self->printed_time);
            self->printed_time = self->event.timestamp;
        }
        print_event(&printer, self, origin);
        if (!put_stack(&printer.out, &self->stacks, self->class, &self->event, false))
            break;
        PUT(&printer.out, "\n");
    }
    cursor_release(&self->base);
    return output_finish(&printer.out);
}

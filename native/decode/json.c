/* Write events as lines of JSON. */
#include "cursor.h"
#include "output.h"

/* The Unicode line break at the start of some text, or 0. Python's `splitlines` and other tools split lines at
 * U+0085, U+2028 and U+2029, so these are escaped too. */
static unsigned line_break_at(const uint8_t *text, size_t size)
{
    if (size >= 2 && text[0] == 0xC2 && text[1] == 0x85)
        return 0x85;
    return size >= 3 && text[0] == 0xE2 && text[1] == 0x80 && (text[2] | 1) == 0xA9
               ? 0x2000 + (text[2] & 0x3F)
               : 0;
}

void put_json_string(Output *out, const char *text, size_t size)
{
    PUT(out, "\"");
    size_t start = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned code = (uint8_t)text[i];
        if (code < 0x80 ? code >= ' ' && code != '"' && code != '\\'
                        : !(code = line_break_at((const uint8_t *)text + i, size - i)))
            continue;
        put_utf8(out, text + start, i - start);
        if (code == '"' || code == '\\' || code == '\n' || code == '\t') {
            put(out, (char[]){'\\', code == '\n' ? 'n' : code == '\t' ? 't' : code}, 2);
        } else {
            PUT(out, "\\u");
            put_digits(out, code, 16, 4);
        }
        i += (code >= 0x80) + (code >= 0x800);
        start = i + 1;
    }
    put_utf8(out, text + start, size - start);
    PUT(out, "\"");
}

static void put_float(Output *out, double number)
{
    /* JSON has no such numbers. These strings are what Python's float and JavaScript's Number read. */
    if (!isfinite(number)) {
        const char *name = isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
        put_json_string(out, name, strlen(name));
        return;
    }
    char *digits = PyOS_double_to_string(number, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
    if (digits)
        put(out, digits, strlen(digits));
    PyMem_Free(digits);
}

static void put_member(Output *out, const Field *field, const Value *value, bool is_first)
{
    if (!is_first)
        PUT(out, ", ");
    if (likely(field->has_plain_name)) {
        PUT(out, "\"");
        put(out, field->name.text, field->name.size);
        PUT(out, "\": ");
    } else {
        put_json_string(out, field->name.text, field->name.size);
        PUT(out, ": ");
    }
    put_json(out, field, value);
}

void put_json(Output *out, const Field *field, const Value *value)
{
    switch (field->kind) {
    case INTEGER:
        if (is_unread(field, value))
            PUT(out, "null");
        else if (unlikely(field->form == BOOLEAN))
            put_boolean(out, value->u);
        else
            put_decimal(out, value->u, field->is_signed);
        break;
    case FLOAT:
        put_float(out, value->f);
        break;
    case STRING:
    case TEXT:
        put_json_string(out, value->text, value->size);
        break;
    case ARRAY:
        PUT(out, "[");
        for (uint64_t i = 0; i < value->size; i++) {
            if (i)
                PUT(out, ", ");
            put_json(out, field->members, &value->items[i]);
        }
        PUT(out, "]");
        break;
    case STRUCT:
        PUT(out, "{");
        for (uint64_t i = 0; i < value->size; i++)
            put_member(out, &field->members[i], &value->items[i], i == 0);
        PUT(out, "}");
        break;
    case BLOB:
        PUT(out, "[");
        for (uint64_t i = 0; i < value->size; i++) {
            if (i)
                PUT(out, ", ");
            put_decimal(out, (uint8_t)value->text[i], false);
        }
        PUT(out, "]");
        break;
    case ABSENT:
        PUT(out, "null");
        break;
    default:
        put_json(out, &field->members[value->size], value->items);
    }
}

PyObject *print_json(Merger *self, PyObject *Py_UNUSED(none))
{
    if (!cursor_claim(&self->base))
        return NULL;
    Output text = {0}, *out = &text;
    output_reserve(out, TEXT_CHUNK / 2 + 1024);
    for (const Event *event;
         out->size < TEXT_CHUNK && !out->has_failed && (event = merger_next(&self->base));) {
        const EventClass *class = self->class;
        PUT(out, "{\"timestamp\": ");
        if (self->stream->class->has_clock)
            put_decimal(out, event->timestamp, true);
        else
            PUT(out, "null");
        PUT(out, ", \"name\": ");
        put_json_string(out, class->name.text, class->name.size);
        PUT(out, ", \"context\": {");
        for (uint32_t i = 0; i < class->payload_start; i++)
            put_member(out, class->fields[i], &event->values[i], i == 0);
        PUT(out, "}, \"fields\": {");
        for (uint32_t i = class->payload_start; i < class->field_count; i++)
            put_member(out, class->fields[i], &event->values[i], i == class->payload_start);
        PUT(out, "}");
        if (!put_stack(out, &self->stacks, class, event, true))
            break;
        PUT(out, "}\n");
    }
    cursor_release(&self->base);
    return output_finish(out);
}

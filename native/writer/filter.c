/* Evaluate a filter that agent/filters.py has resolved against one event's fields. */
#include "writer.h"

enum operation {
    NUMBER, FIELD, CONTEXT, ELEMENT, MATCH, EITHER, NOT, INVERT, NEGATE, OR, AND,
    EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, BIT_OR, BIT_XOR, BIT_AND, SHIFT_LEFT, SHIFT_RIGHT,
    OPERATIONS,
};

static const char *const names[OPERATIONS] = {
    "number", "field", "context", "element", "match", "either", "!", "~", "-", "||", "&&",
    "==", "!=", "<", "<=", ">", ">=", "|", "^", "&", "<<", ">>",
};

/* As in LTTng, a filter that meets a missing value or a wrong type rejects the event. */
struct operand {
    enum { FAILED, INTEGER, REAL, TEXT, BYTES } type;
    __int128 integer; /* Wide enough to compare signed with unsigned. */
    double real;
    struct value value;
};

struct node {
    enum operation operation;
    struct node *left, *right;
    struct operand constant;
    Py_ssize_t index;
    struct context context;
    PyObject *parts; /* of a pattern, as bytes */
};

struct event {
    Thread *thread;
    Stream *stream;
    const struct value *fields;
};

static struct operand integer(__int128 number)
{
    return (struct operand){.type = INTEGER, .integer = number, .real = number};
}

static struct operand real(double number)
{
    return (struct operand){.type = REAL, .real = number};
}

static bool is_number(const struct operand *operand)
{
    return operand->type == INTEGER || operand->type == REAL;
}

static bool is_true(struct operand operand)
{
    Py_XDECREF(operand.value.owner);
    return is_number(&operand) && operand.real != 0;
}

static struct operand from_value(struct value value)
{
    struct operand operand = {FAILED};

    if (value.code == CODE_STRING || value.code == CODE_PROCNAME || value.code == CODE_BYTES)
        operand.type = value.code == CODE_BYTES ? BYTES : TEXT;
    else if (value.code == CODE_DOUBLE)
        operand = real(value.real);
    else if (value.code == CODE_U64)
        operand = integer((uint64_t)value.integer);
    else if (value.code != CODE_NONE)
        operand = integer(value.integer);
    operand.value = value;
    return operand;
}

static struct operand from_context(const struct context *context, const struct event *event)
{
    struct value value;
    Stream *stream = event->stream;

    if (context->kind != CONTEXT_COUNTER) {
        context_get(context, event->thread, &value, true);
        return from_value(value);
    }
    struct lane *lane = stream->closed ? NULL : event->thread->lanes[stream->slot];
    if (!lane)
        return (struct operand){FAILED};
    lane_read(lane, stream->counter_count, clock_now());
    uint64_t count = lane_count(lane, context->slot);
    return count == COUNTER_UNREAD ? (struct operand){FAILED} : integer(count);
}

static bool matches(PyObject *parts, const char *text, size_t length)
{
    const char *end = text + length;
    Py_ssize_t last = PyTuple_GET_SIZE(parts) - 1;

    for (Py_ssize_t i = 0; i <= last; i++) {
        const char *part = PyBytes_AS_STRING(PyTuple_GET_ITEM(parts, i));
        Py_ssize_t size = PyBytes_GET_SIZE(PyTuple_GET_ITEM(parts, i));

        if (size > end - text)
            return false;
        const char *place = i == 0 ? text : i == last ? end - size : memmem(text, end - text, part, size);
        if (!place || memcmp(place, part, size))
            return false;
        text = place + size;
    }
    return text == end;
}

static struct operand compare(enum operation operation, const struct operand *a, const struct operand *b)
{
    int order;

    if (a->type == TEXT && b->type == TEXT)
        order = strcmp(a->value.text, b->value.text);
    else if (!is_number(a) || !is_number(b))
        return (struct operand){FAILED};
    else if (a->type == INTEGER && b->type == INTEGER)
        order = (a->integer > b->integer) - (a->integer < b->integer);
    else if (isunordered(a->real, b->real))
        return integer(operation == UNEQUAL);
    else
        order = (a->real > b->real) - (a->real < b->real);
    bool answers[] = {order == 0, order != 0, order < 0, order <= 0, order > 0, order >= 0};
    return integer(answers[operation - EQUAL]);
}

static struct operand combine_bits(enum operation operation, const struct operand *a, const struct operand *b)
{
    uint64_t x = a->integer, y = b->integer;

    if (a->type != INTEGER || b->type != INTEGER || (operation >= SHIFT_LEFT && y > 63))
        return (struct operand){FAILED};
    uint64_t answers[] = {x | y, x ^ y, x & y, x << (y & 63), x >> (y & 63)};
    return integer(answers[operation - BIT_OR]);
}

static struct operand evaluate(const struct node *node, const struct event *event)
{
    struct operand result = {FAILED}, right = {FAILED};

    switch (node->operation) {
    case NUMBER:
        return node->constant;
    case FIELD:
        result = from_value(event->fields[node->index]);
        result.value.owner = NULL;
        return result;
    case CONTEXT:
        return from_context(&node->context, event);
    case EITHER: /* Two rules: one's failure does not reject what the other accepts. */
        return integer(is_true(evaluate(node->left, event)) || is_true(evaluate(node->right, event)));
    default:
        break;
    }
    struct operand left = evaluate(node->left, event);
    switch (node->operation) {
    case ELEMENT:
        if ((left.type == BYTES || left.type == TEXT) && node->index < left.value.length)
            result = integer((unsigned char)left.value.text[node->index]);
        break;
    case MATCH:
        if (left.type == TEXT || left.type == BYTES)
            result = integer(matches(node->parts, left.value.text, left.value.length));
        break;
    case NOT:
        if (is_number(&left))
            result = integer(left.real == 0);
        break;
    case INVERT:
        if (left.type == INTEGER)
            result = integer(~(uint64_t)left.integer);
        break;
    case NEGATE:
        if (is_number(&left))
            result = left.type == REAL ? real(-left.real) : integer(-left.integer);
        break;
    case OR:
    case AND:
        if (!is_number(&left))
            break;
        right = (left.real != 0) == (node->operation == OR) ? integer(left.real != 0) : evaluate(node->right, event);
        if (is_number(&right))
            result = integer(right.real != 0);
        break;
    default:
        right = evaluate(node->right, event);
        result = (node->operation < BIT_OR ? compare : combine_bits)(node->operation, &left, &right);
    }
    Py_XDECREF(left.value.owner);
    Py_XDECREF(right.value.owner);
    return result;
}

bool filter_accepts(const struct node *filter, Thread *thread, Stream *stream, const struct value *fields)
{
    return is_true(evaluate(filter, &(struct event){thread, stream, fields}));
}

void filter_free(struct node *node)
{
    if (node) {
        filter_free(node->left);
        filter_free(node->right);
        free(node);
    }
}

/* A tree is (operation, operand) or (operation, operand, operand). It must outlive the result. */
struct node *filter_compile(PyObject *tree)
{
    const char *name;
    PyObject *first, *second = Py_None;
    struct node *node = calloc(1, sizeof *node);

    if (!node)
        return (void *)PyErr_NoMemory();
    if (!PyArg_ParseTuple(tree, "sO|O", &name, &first, &second))
        goto done;
    while (node->operation < OPERATIONS && strcmp(name, names[node->operation]))
        node->operation++;
    if (node->operation == OPERATIONS)
        PyErr_Format(PyExc_ValueError, "unknown operation %s", name);
    else if (node->operation == NUMBER && PyFloat_Check(first))
        node->constant = real(PyFloat_AS_DOUBLE(first));
    else if (node->operation == NUMBER)
        node->constant = integer(PyLong_AsUnsignedLongLong(first));
    else if (node->operation == FIELD)
        node->index = PyLong_AsSsize_t(first);
    else if (node->operation == CONTEXT)
        context_parse(&node->context, first);
    else if (!(node->left = filter_compile(first)))
        goto done;
    else if (node->operation == ELEMENT)
        node->index = PyLong_AsSsize_t(second);
    else if (node->operation == MATCH)
        node->parts = second;
    else if (second != Py_None)
        node->right = filter_compile(second);
done:
    if (!PyErr_Occurred())
        return node;
    filter_free(node);
    return NULL;
}

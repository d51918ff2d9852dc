/* Look for a `yield` inside a `with` block, by reading the generator's bytecode.
 *
 * The interpreter has no cheap hook for a yield. The bytecode of a block is not contiguous either. But the exception
 * table shows what is inside a block: an exception from there reaches the handler that calls the block's `__exit__`.
 */
#include "generators.h"

#define NO_HANDLER (-1)
#define MAX_NESTING 100 /* More than the compiler allows. It only guards against a table with a loop in it. */

static int handler_at(const PyCodeObject *code, int offset)
{
    struct handled_range range;

    for (Py_ssize_t place = 0; code_next_handled_range(code, &place, &range) && range.start <= offset;)
        if (offset < range.end)
            return range.handler;
    return NO_HANDLER;
}

static bool is_inside_block(const PyCodeObject *code, int offset, int block_handler)
{
    for (int depth = 0; depth < MAX_NESTING && offset != NO_HANDLER; depth++)
        if ((offset = handler_at(code, offset)) == block_handler)
            return true;
    return false;
}

/* Returns the handler of the `with` block that is entered at `offset`. It has the line of that `with` statement. */
static int handler_of_block(PyCodeObject *code, const uint8_t *instructions, int size, int offset)
{
    struct handled_range range;
    int line = PyCode_Addr2Line(code, offset);

    for (Py_ssize_t place = 0; code_next_handled_range(code, &place, &range);)
        if (range.start > offset && range.handler >= 0 && range.handler < size - 2
            && handler_exits_with_block(instructions + range.handler) && PyCode_Addr2Line(code, range.handler) == line)
            return range.handler;
    return NO_HANDLER;
}

static bool block_has_yield(PyCodeObject *code, int entered_at)
{
    PyObject *bytecode = PyCode_GetCode(code);

    if (!bytecode)
        return true;
    const uint8_t *instructions = (const uint8_t *)PyBytes_AS_STRING(bytecode);
    int size = PyBytes_GET_SIZE(bytecode), handler = handler_of_block(code, instructions, size, entered_at);
    bool has_yield = handler == NO_HANDLER;
    for (int offset = entered_at; !has_yield && offset < size; offset += 2)
        has_yield = instruction_follows_yield(instructions + offset) && is_inside_block(code, offset, handler);
    Py_DECREF(bytecode);
    return has_yield;
}

/* Whether the frame enters a context manager on behalf of its caller. The last two names are ExitStack's. */
static bool enters_for_caller(PyFrameObject *frame)
{
    static const char *const names[] = {"__enter__", "__aenter__", "enter_context", "enter_async_context"};
    PyCodeObject *code = PyFrame_GetCode(frame);
    bool enters = false;

    for (size_t i = 0; !enters && i < COUNT_OF(names); i++)
        enters = !PyUnicode_CompareWithASCIIString(code_name(code), names[i]);
    Py_DECREF(code);
    return enters;
}

static bool frame_yields_in_block(PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    bool yields = code_is_generator(code) && block_has_yield(code, PyFrame_GetLasti(frame));

    Py_DECREF(code);
    return yields;
}

bool generator_yields_in_block(void)
{
    PyThreadState *state = PyThreadState_Get();

    if (!thread_runs_generator_or_coroutine(state))
        return false;
    PyFrameObject *frame = PyThreadState_GetFrame(state);
    bool yields = false;
    while (frame) {
        /* The generator of a @contextmanager yields too, but its caller is an `__enter__`, so the search goes on. */
        if (enters_for_caller(frame))
            yields = false;
        else if (yields || !(yields = frame_yields_in_block(frame)))
            break;
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    PyErr_Clear();
    return yields;
}

/* Take a tool id of sys.monitoring, register callbacks for it, and give it back. */
#include "monitoring.h"

#include "exceptions.h"

#if HAS_MONITORING

int monitoring_init(struct agent *agent)
{
    PyObject *module = PySys_GetObject("monitoring");

#define GET(member, name) (agent->monitoring.member = PyObject_GetAttrString(module, name))
    if (!module
        || !(GET(use_tool_id, "use_tool_id") && GET(free_tool_id, "free_tool_id") && GET(set_events, "set_events")
            && GET(register_callback, "register_callback") && GET(disable, "DISABLE") && GET(events, "events")))
        PyErr_Clear();
    return 0;
}

static bool succeeded(struct agent *agent, PyObject *result)
{
    if (!result)
        exception_clear_or_postpone(agent);
    Py_XDECREF(result);
    return result;
}

/* Try the unassigned ids first. By convention, 0 is for debuggers, 1 for coverage, 2 for profilers and 5 for
 * optimizers. */
static int take_tool(struct agent *agent)
{
    static const int tools[] = {4, 3, 5, 2};

    for (size_t i = 0; agent->monitoring.events && i < COUNT_OF(tools); i++)
        if (succeeded(agent, PyObject_CallFunction(agent->monitoring.use_tool_id, "is", tools[i], "pmutrace")))
            return tools[i];
    return -1;
}

int monitoring_hook(struct agent *agent, const struct monitored_event *events, size_t count)
{
    int tool = take_tool(agent);
    long set = 0;
    bool good = tool >= 0;

    for (size_t i = 0; good && i < count; i++) {
        PyObject *bit = PyObject_GetAttrString(agent->monitoring.events, events[i].name);

        set |= bit ? PyLong_AsLong(bit) : 0;
        good = succeeded(agent, PyObject_CallFunction(agent->monitoring.register_callback, "iNN", tool, bit,
                                    bit ? callback_new(agent, events[i].callback, NULL) : NULL));
    }
    if (good && succeeded(agent, PyObject_CallFunction(agent->monitoring.set_events, "il", tool, set)))
        return tool;
    if (tool >= 0)
        monitoring_unhook(agent, tool);
    return -1;
}

void monitoring_unhook(struct agent *agent, int tool)
{
    succeeded(agent, PyObject_CallFunction(agent->monitoring.set_events, "ii", tool, 0));
    succeeded(agent, PyObject_CallFunction(agent->monitoring.free_tool_id, "i", tool));
}

#else

int monitoring_init(struct agent *Py_UNUSED(agent))
{
    return 0;
}

#endif

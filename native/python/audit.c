/* Add a note to the summary for each Python program that is started in a way that hides the recording from it. */
#include "audit.h"

#include "base/files.h"
#include "calls.h"
#include "exceptions.h"
#include "values.h"

#define VARIABLE "PMUTRACE_BOARDS"
#define BOOT_FOLDER "/pmutrace/agent/boot"
#define MAX_REPORTS 5 /* For each process, so that there is room for other notes. */
#define SHOWN_WORDS 3

/* Returns bytes, or NULL if `word` is neither str nor bytes. Converting another type could run the program's code. */
static PyObject *as_bytes(PyObject *word)
{
    if (PyBytes_Check(word))
        return Py_NewRef(word);
    PyObject *bytes = PyUnicode_Check(word) ? PyUnicode_EncodeFSDefault(word) : NULL;
    PyErr_Clear();
    return bytes;
}

static bool is_python_script(const char *path)
{
    char start[128];

    return file_read_text(path, start, sizeof start) > 2 && !strncmp(start, "#!", 2)
        && memmem(start, strcspn(start, "\n"), "python", strlen("python"));
}

/* Put the command's first words in `shown`. Returns whether the command looks like a Python program. */
static bool describe_command(PyObject *words, char *shown, size_t size)
{
    PyObject *list = PyList_Check(words) || PyTuple_Check(words) ? PySequence_Tuple(words) : PyTuple_Pack(1, words);
    bool is_python = false;

    for (Py_ssize_t i = 0; list && i < PyTuple_GET_SIZE(list) && i < SHOWN_WORDS; i++) {
        PyObject *bytes = as_bytes(PyTuple_GET_ITEM(list, i));
        const char *word = bytes ? PyBytes_AS_STRING(bytes) : "...", *slash = strrchr(word, '/');
        const char *last_part = slash && !strchr(word, ' ') ? slash + 1 : word;

        is_python |= strstr(last_part, "python") || (i == 0 && slash && is_python_script(word));
        snprintf(shown + strlen(shown), size - strlen(shown), "%s%.60s", i ? " " : "", last_part);
        Py_XDECREF(bytes);
    }
    Py_XDECREF(list);
    return is_python;
}

/* Returns the value that the new program will find in this variable: bytes, or None if it is not set. Returns NULL if
 * only running the program's code could tell. */
static PyObject *value_in_environment(PyObject *environment, const char *name)
{
    if (!PyDict_CheckExact(environment)) {
        bool is_inherited = environment == Py_None || !strcmp(Py_TYPE(environment)->tp_name, "_Environ");

        if (!is_inherited)
            return NULL;
        return getenv(name) ? PyBytes_FromString(getenv(name)) : Py_NewRef(Py_None);
    }
    PyObject *text_key = PyUnicode_FromString(name), *bytes_key = PyBytes_FromString(name);
    PyObject *key, *value, *found = Py_None;
    Py_BEGIN_CRITICAL_SECTION(environment);
    for (Py_ssize_t at = 0; text_key && bytes_key && PyDict_Next(environment, &at, &key, &value);) {
        /* Comparing str with bytes would warn under `python -b`. */
        bool is_plain = PyUnicode_CheckExact(key) || PyBytes_CheckExact(key);

        if (is_plain && PyObject_RichCompareBool(key, PyUnicode_CheckExact(key) ? text_key : bytes_key, Py_EQ) == 1)
            found = value;
    }
    found = found == Py_None ? Py_NewRef(found) : as_bytes(found);
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(text_key);
    Py_XDECREF(bytes_key);
    return found;
}

static bool can_reach_any(const char *places)
{
    char path[PATH_MAX];

    for (const char *end; *places; places = end + (*end == '\n')) {
        end = strchrnul(places, '\n');
        snprintf(path, sizeof path, "%.*s", (int)(end - places), places);
        int fd = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
        if (fd >= 0)
            close(fd);
        if (fd >= 0 || is_temporary_error(fd))
            return true;
    }
    return false;
}

/* `record` puts BOOT_FOLDER on PYTHONPATH when it wants the events of programs that do not import pmutrace. Returns
 * whether this environment lacks it. */
static bool lacks_boot_folder(PyObject *environment)
{
    const char *ours = getenv("PYTHONPATH");
    PyObject *theirs = ours && strstr(ours, BOOT_FOLDER) ? value_in_environment(environment, "PYTHONPATH") : NULL;
    bool is_missing = theirs && (theirs == Py_None || !strstr(PyBytes_AS_STRING(theirs), BOOT_FOLDER));

    Py_XDECREF(theirs);
    return is_missing;
}

static void check_start(PyObject *words, PyObject *environment)
{
    static unsigned reports;
    char shown[SHOWN_WORDS * 64] = "";
    PyObject *boards = value_in_environment(environment, VARIABLE);
    bool is_out_of_reach = boards && (boards == Py_None || !can_reach_any(PyBytes_AS_STRING(boards)));

    if (is_out_of_reach && describe_command(words, shown, sizeof shown) && fetch_add(reports, 1) < MAX_REPORTS)
        tracer_note_runs(true, "'%s' was started out of the recording's reach, so its events are not counted: %s",
            shown,
            boards == Py_None ? "keep " VARIABLE " in its environment" : "it cannot open the folders in " VARIABLE);
    if (!is_out_of_reach && lacks_boot_folder(environment) && describe_command(words, shown, sizeof shown)
        && fetch_add(reports, 1) < MAX_REPORTS)
        tracer_note_runs(true, "'%s' was started with another PYTHONPATH, so it is recorded only if it imports "
            "pmutrace: add to that variable, and do not replace it", shown);
    Py_XDECREF(boards);
    PyErr_Clear();
}

static int on_audit(const char *event, PyObject *args, void *Py_UNUSED(data))
{
    if ((event[0] != 's' && event[0] != 'o') || !load_relaxed(tracer.is_recording))
        return 0;
    if (!strcmp(event, "subprocess.Popen") && PyTuple_GET_SIZE(args) == 4)
        check_start(PyTuple_GET_ITEM(args, 1), PyTuple_GET_ITEM(args, 3));
    else if ((!strcmp(event, "os.exec") || !strcmp(event, "os.posix_spawn")) && PyTuple_GET_SIZE(args) == 3)
        check_start(PyTuple_GET_ITEM(args, 1), PyTuple_GET_ITEM(args, 2));
    else if (!strcmp(event, "sys.setprofile"))
        calls_notice_profiler();
    return 0;
}

void audit_hook(struct agent *agent)
{
    static bool is_hooked;

    if (!__atomic_exchange_n(&is_hooked, true, __ATOMIC_RELAXED) && PySys_AddAuditHook(on_audit, NULL) < 0)
        exception_clear_or_postpone(agent);
}

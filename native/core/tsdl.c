/* Write declarations in TSDL, the language of CTF metadata. A test compares them with those of
 * trace/ctf1/metadata.py. */
#include "tsdl.h"

#include <string.h>
#include <sys/prctl.h>

#include "base/files.h"

#define INTEGER(bits, is_signed) "integer { size = " #bits "; align = 8; signed = " #is_signed "; }"

static const char *const types[128] = {
    [CODE_BOOL] = INTEGER(8, 0),
    [CODE_S32] = INTEGER(32, 1),
    [CODE_U32] = INTEGER(32, 0),
    [CODE_S64] = INTEGER(64, 1),
    [CODE_U64] = INTEGER(64, 0),
    [CODE_DOUBLE] = "floating_point { exp_dig = 11; mant_dig = 53; align = 8; }",
    [CODE_STRING] = "string",
    [CODE_BYTES] = INTEGER(8, 0),
};

/* Returns the length of the UTF-8 character that begins here, or 0 if there is no valid one. */
static size_t character_length(const unsigned char *text)
{
    if (text[0] < 0x80)
        return 1;
    if (text[0] < 0xC2 || text[0] > 0xF4)
        return 0;
    size_t length = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((text[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

/* This also escapes the end of a C comment, because metadata.c may put the text inside a comment. */
void tsdl_add_quoted(struct text *text, const char *string)
{
    const unsigned char *start = (const unsigned char *)string;

    text_add(text, "\"");
    for (const unsigned char *at = start; *at;) {
        size_t length = character_length(at);

        if (!length) {
            const char *hex = "0123456789abcdef";
            text_add_bytes(text, (char[]){'\\', '\\', 'x', hex[*at >> 4], hex[*at & 15]}, 5);
        } else if (*at < ' ' || *at == 127 || (*at == '/' && at > start && at[-1] == '*')) {
            text_add_bytes(text, (char[]){'\\', '0' + (*at >> 6), '0' + (*at >> 3 & 7), '0' + (*at & 7)}, 4);
        } else {
            if (*at == '"' || *at == '\\')
                text_add(text, "\\");
            text_add_bytes(text, (const char *)at, length);
        }
        at += LARGER(length, 1);
    }
    text_add(text, "\"");
}

static void add_counter_key(struct text *text, size_t slot, const char *key)
{
    text_add(text, ";\n\tcounter_");
    text_add_number(text, slot);
    text_add(text, key);
}

void tsdl_add_header(
    struct text *text, const struct plan_channel *channel, uint32_t pid, const struct thread_counters *counters)
{
    char procname[PROCNAME_SIZE] = "";

    /* The name of a process is the name of its main thread. */
    if (SYSCALL(gettid) == pid || file_read_text("/proc/self/comm", procname, sizeof procname) <= 0)
        SYSCALL(prctl, PR_GET_NAME, procname);
    else
        procname[strlen(procname) - 1] = 0;
    text_add(text, channel->metadata_head);
    text_add(text, "\tprocname = ");
    tsdl_add_quoted(text, procname);
    text_add(text, ";\n\tvpid = ");
    text_add_number(text, pid);
    for (size_t slot = 0; slot < channel->counter_count; slot++) {
        struct counter_status status = {.source = "not-counted: there was no memory"};

        if (counters)
            status = counters_status(counters, slot);
        add_counter_key(text, slot, "_field = ");
        tsdl_add_quoted(text, channel->counters[slot].field);
        add_counter_key(text, slot, "_spec = ");
        tsdl_add_quoted(text, channel->counters[slot].spec);
        add_counter_key(text, slot, "_scope = \"thread\"");
        add_counter_key(text, slot, "_source = ");
        tsdl_add_quoted(text, status.source);
        add_counter_key(text, slot, status.user_only ? "_user_only = 1" : "_user_only = 0");
    }
    text_add(text, ";\n");
    text_add(text, channel->metadata_tail);
}

/* CTF allows no dot in a field's name. */
static void add_identifier(struct text *text, const char *name)
{
    for (const char *dot; (dot = strchr(name, '.')); name = dot + 1) {
        text_add_bytes(text, name, dot - name);
        text_add(text, "_");
    }
    text_add(text, name);
}

/* Our reader gives these fields their dots back. */
static void add_dotted_names(struct text *text, const struct event_class *class)
{
    bool has_any = false;

    for (size_t i = 0; i < class->field_count; i++) {
        if (strchr(class->fields[i], '.')) {
            text_add(text, has_any ? "," : "\tmodel.emf.uri = \"pmutrace:dotted:");
            text_add(text, class->fields[i]);
            has_any = true;
        }
    }
    if (has_any)
        text_add(text, "\";\n");
}

/* Readers drop one leading underscore, so with it a field can have a name such as `struct`. For three names, the
 * underscore would itself make a keyword. */
void tsdl_add_field_name(struct text *text, const char *name)
{
    bool is_safer_bare = !strcmp(name, "Bool") || !strcmp(name, "Complex") || !strcmp(name, "Imaginary");

    text_add(text, is_safer_bare ? " " : " _");
    add_identifier(text, name);
}

static void add_length_name(struct text *text, const char *name)
{
    text_add(text, "__");
    add_identifier(text, name);
    text_add(text, "_length");
}

static void add_field(struct text *text, const char *name, char code)
{
    if (code == CODE_BYTES) {
        text_add(text, "\t\t" INTEGER(32, 0) " ");
        add_length_name(text, name);
        text_add(text, ";\n");
    }
    text_add(text, "\t\t");
    text_add(text, types[(int)code]);
    tsdl_add_field_name(text, name);
    if (code == CODE_BYTES) {
        text_add(text, "[");
        add_length_name(text, name);
        text_add(text, "]");
    }
    text_add(text, ";\n");
}

void tsdl_add_event(struct text *text, const struct plan_channel *channel, const struct event_class *class,
    uint64_t contexts, unsigned id)
{
    text_add(text, "\nevent {\n\tname = ");
    tsdl_add_quoted(text, class->name);
    text_add(text, ";\n\tid = ");
    text_add_number(text, id);
    text_add(text, ";\n\tstream_id = 0;\n");
    if (!class->layout)
        add_dotted_names(text, class);
    if (contexts) {
        text_add(text, "\tcontext := struct {\n");
        for (size_t i = channel->common_contexts; i < channel->context_count; i++)
            if (contexts >> i & 1)
                text_add(text, channel->contexts[i].declaration);
        text_add(text, "\t};\n");
    }
    if (class->layout) {
        text_add(text, class->layout);
        text_add(text, "};\n");
        return;
    }
    text_add(text, "\tfields := struct {\n");
    for (size_t place = 0; place < class->field_count; place++)
        add_field(text, class->fields[stored_field(class, place)], class->codes[stored_field(class, place)]);
    text_add(text, "\t};\n};\n");
}

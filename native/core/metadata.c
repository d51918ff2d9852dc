/* Append to a metadata file so that it is valid at every instant, without ever rewriting it.
 *
 * The header is written to a draft, which is then renamed. After that, each declaration is appended. The kernel copies
 * a write into a file one page at a time, so a kill can cut a write short only at the end of a page.
 */
#include "metadata.h"

#include <string.h>

#include "rules.h"

/* These are a little below the limits of our own reader, which docs/trace-format.md lists. */
#define MAX_SIZE 16000000
#define MAX_FIELD_COUNT 450000
#define MAX_ID 65535
#define DRAFT ".draft"

static const char *file_name(const struct folder *folder)
{
    return folder->is_ring ? RING_METADATA : "metadata";
}

/* Write the header and give the file its real name. Returns the open descriptor, or a negative errno. */
static int publish(struct metadata *metadata, const struct declarer *declarer)
{
    struct text text = {0};

    if (file_size_limit() < strlen(declarer->channel->metadata_head))
        return -EFBIG;
    int fd = folder_create_file(declarer->folder, DRAFT);
    if (fd < 0)
        return fd;
    tsdl_add_header(&text, declarer->channel, declarer->pid, declarer->counters);
    int error = text.has_failed ? -ENOMEM : file_write(fd, text.bytes, text.size, 0);
    if (!error)
        error = folder_rename_file(declarer->folder, DRAFT, file_name(declarer->folder));
    if (error) {
        /* Keep the empty draft. Otherwise each lost event would create and remove a file. */
        SYSTEM(ftruncate(fd, 0));
        SYSCALL(close, fd);
    } else {
        metadata->size = text.size;
    }
    text_free(&text);
    return error ?: fd;
}

/* Pad with spaces first if necessary, so that the declaration lies within one page. */
static int append_short(int fd, uint64_t *size, const struct text *declaration)
{
    size_t left_in_page = page_size() - *size % page_size();
    struct text text = {0};

    text_add_spaces(&text, declaration->size > left_in_page ? left_in_page : 0);
    text_add_bytes(&text, declaration->bytes, declaration->size);
    int error = text.has_failed ? -ENOMEM : file_write(fd, text.bytes, text.size, *size);
    *size += text.size;
    text_free(&text);
    return error;
}

/* A declaration of more than a page is written inside a comment, whose opening is then erased. */
static int append_long(int fd, uint64_t *size, const struct text *declaration)
{
    uint64_t opening = (*size + 1) & ~1ull, closing = (opening + 2 + declaration->size + 3) & ~3ull;
    struct text blank = {0};

    text_add_spaces(&blank, closing - *size);
    text_add(&blank, "/**/");
    int error = blank.has_failed ? -ENOMEM : file_write(fd, blank.bytes, blank.size, *size);
    error = error ?: file_write(fd, "/*", 2, opening);
    error = error ?: file_write(fd, declaration->bytes, declaration->size, opening + 2);
    error = error ?: file_write(fd, "  ", 2, opening);
    *size += blank.size;
    text_free(&blank);
    return error;
}

static uint64_t hash_declaration(const struct plan_channel *channel, const struct event_class *class, uint64_t contexts)
{
    uint64_t hash = hash_bytes(HASH_START, class->name, strlen(class->name) + 1);

    hash = hash_bytes(hash, class->codes, class->field_count + 1);
    for (size_t i = 0; i < class->field_count; i++)
        hash = hash_bytes(hash, class->fields[i], strlen(class->fields[i]) + 1);
    if (class->layout)
        hash = hash_bytes(hash, class->layout, strlen(class->layout));
    for (size_t i = channel->common_contexts; i < channel->context_count; i++)
        if (contexts >> i & 1)
            hash = hash_bytes(hash, channel->contexts[i].declaration, strlen(channel->contexts[i].declaration));
    return hash;
}

/* The id comes from a hash, so that processes mostly give an event the same id, in whatever order they declare it.
 * Their streams can then be merged. */
static unsigned choose_id(const struct metadata *metadata, uint64_t hash)
{
    unsigned id = hash % HASHED_IDS;

    return metadata->is_taken[id / 8] >> id % 8 & 1 ? HASHED_IDS + metadata->other_ids : id;
}

/* Count the fields as our reader does for its limit. The result may be a little too high. */
static size_t count_fields(const struct plan_channel *channel, const struct event_class *class)
{
    size_t count = 4 + channel->context_count + class->field_count;

    for (size_t i = 0; i < class->field_count; i++)
        if (class->codes[i] == CODE_BYTES || class->codes[i] == CODE_IN_PAYLOAD)
            count += 2;
    return count;
}

/* This declaration may use only 1/`share` of each limit. */
static int add_event(struct metadata *metadata, int fd, const struct plan_channel *channel,
    const struct event_class *class, uint64_t contexts, unsigned share)
{
    uint64_t hash = hash_declaration(channel, class, contexts), size = metadata->size;
    uint64_t field_count = metadata->field_count + count_fields(channel, class);
    unsigned id = choose_id(metadata, hash);
    struct text text = {0};

    if (table_get(&metadata->ids, hash))
        return 0;
    if (id > MAX_ID / share || field_count > MAX_FIELD_COUNT / share || size > MAX_SIZE / share)
        return -E2BIG;
    tsdl_add_event(&text, channel, class, contexts, id);
    int error = text.has_failed || !table_make_room(&metadata->ids) ? -ENOMEM : 0;
    if (!error)
        error = text.size <= page_size() ? append_short(fd, &size, &text) : append_long(fd, &size, &text);
    text_free(&text);
    if (error) {
        SYSTEM(ftruncate(fd, metadata->size));
        return error;
    }
    table_put(&metadata->ids, hash, id + 1);
    if (id < HASHED_IDS)
        metadata->is_taken[id / 8] |= 1 << id % 8;
    else
        metadata->other_ids++;
    metadata->size = size;
    metadata->field_count = field_count;
    return 0;
}

/* A trace also declares the tracepoints that were never hit. They may fill only half of each limit. */
static void add_other_tracepoints(struct metadata *metadata, int fd, const struct plan_channel *channel)
{
    for (const struct event_class *class; (class = tracepoint_after(metadata->last_tracepoint));) {
        struct subject subject = {class, .name = {class->name, strlen(class->name)}};
        uint64_t contexts;

        metadata->last_tracepoint = class;
        if (rules_select(channel, &subject, &contexts))
            add_event(metadata, fd, channel, class, contexts, 2);
    }
}

static int open_file(struct metadata *metadata, const struct declarer *declarer)
{
    int fd;

    if (!metadata->size) {
        metadata->file = NO_FILE;
        fd = publish(metadata, declarer);
    } else if (file_is_held(&metadata->file)) {
        return 0;
    } else {
        descriptor_release(&metadata->file.descriptor, false);
        fd = folder_open_file(declarer->folder, file_name(declarer->folder));
    }
    return fd < 0 ? fd : file_hold(&metadata->file, fd);
}

int metadata_declare(
    struct metadata *metadata, const struct declarer *declarer, const struct event_class *class, uint64_t contexts)
{
    uint64_t hash = hash_declaration(declarer->channel, class, contexts);

    if (!table_get(&metadata->ids, hash)) {
        int error = open_file(metadata, declarer), fd = metadata->file.descriptor.fd;

        if (!error && !(error = add_event(metadata, fd, declarer->channel, class, contexts, 1)))
            add_other_tracepoints(metadata, fd, declarer->channel);
        /* Declare task switches in every trace that has spans or calls. A script that asks for them then gets an empty
         * list, and not an error. */
        if (!error && task_switch_class && (class->kind == SOURCE_SPAN || class->kind == SOURCE_CALL))
            add_event(metadata, fd, declarer->channel, task_switch_class, declarer->channel->task_contexts, 2);
        file_release_if_surplus(&metadata->file);
        if (error)
            return error;
    }
    return table_get(&metadata->ids, hash) - 1;
}

void metadata_forget(struct metadata *metadata)
{
    if (metadata->size)
        file_release(&metadata->file);
    table_free(&metadata->ids);
    *metadata = (struct metadata){0};
}

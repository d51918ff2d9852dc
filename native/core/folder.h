/* The folder of one process and one channel, which is a CTF trace. agent/files.py uses the same file names. */
#pragma once
#include <limits.h>

#include "run.h"

#define FOLDER_PATH_SIZE (2 * (NAME_MAX + 1))

struct folder {
    struct run *run;
    bool is_ring;            /* A ring's folder is hidden. It becomes a trace only when a snapshot sorts its packets. */
    char name[NAME_MAX + 1]; /* Empty until the folder has been created. */
};

/* These return a negative errno on failure. */
int folder_make(struct folder *folder, const char *trace_name, uint32_t pid);
int folder_create_file(const struct folder *folder, const char *name);
int folder_open_file(const struct folder *folder, const char *name);
int folder_remove_file(const struct folder *folder, const char *name);
int folder_rename_file(const struct folder *folder, const char *name, const char *new_name);

/* Streams after the first have their number in their names. */
void name_state_file(char name[NAME_MAX + 1], const char *token, unsigned stream);
void name_stream_file(char name[NAME_MAX + 1], const char *stem, unsigned stream, uint64_t number);

#define RING_STEM ".ring"
#define RING_METADATA ".layout"

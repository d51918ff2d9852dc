/* Create and name the files of a process's trace, by paths that are relative to the run's open folder. */
#include "folder.h"

#include <stdio.h>

#include "base/text.h"

int folder_make(struct folder *folder, const char *trace_name, uint32_t pid)
{
    int parent = run_folder(folder->run), error = parent < 0 ? parent : -EEXIST;

    /* The same pid can appear twice: after exec, or in another pid namespace. */
    for (unsigned number = 0; error == -EEXIST; number++) {
        JOIN(folder->name, sizeof folder->name, folder->is_ring ? "." : "", trace_name, "-", decimal(pid).text, "-",
            decimal(number).text);
        error = SYSTEM(mkdirat(parent, folder->name, 0700));
    }
    /* Some file systems have no modes. If this fails, the user who created the folder can still use it. */
    if (!error)
        SYSTEM(fchmodat(parent, folder->name, folder->run->folder_mode, 0));
    else
        folder->name[0] = 0;
    return error;
}

static const char *path_of(const struct folder *folder, const char *name, char path[FOLDER_PATH_SIZE])
{
    JOIN(path, FOLDER_PATH_SIZE, folder->name, "/", name);
    return path;
}

int folder_create_file(const struct folder *folder, const char *name)
{
    char path[FOLDER_PATH_SIZE];
    int parent = run_folder(folder->run);

    return parent < 0 ? parent : file_create(parent, path_of(folder, name, path), folder->run->file_mode);
}

int folder_open_file(const struct folder *folder, const char *name)
{
    char path[FOLDER_PATH_SIZE];
    int parent = run_folder(folder->run);

    return parent < 0 ? parent : file_open(parent, path_of(folder, name, path), O_RDWR);
}

int folder_remove_file(const struct folder *folder, const char *name)
{
    char path[FOLDER_PATH_SIZE];
    int parent = run_folder(folder->run);

    return parent < 0 ? parent : SYSTEM(unlinkat(parent, path_of(folder, name, path), 0));
}

int folder_rename_file(const struct folder *folder, const char *name, const char *new_name)
{
    char path[FOLDER_PATH_SIZE], new_path[FOLDER_PATH_SIZE];
    int parent = run_folder(folder->run);

    if (parent < 0)
        return parent;
    return SYSTEM(renameat(parent, path_of(folder, name, path), parent, path_of(folder, new_name, new_path)));
}

void name_state_file(char name[NAME_MAX + 1], const char *token, unsigned stream)
{
    if (stream)
        JOIN(name, NAME_MAX + 1, ".state-", token, "-", decimal(stream).text);
    else
        JOIN(name, NAME_MAX + 1, ".state-", token);
}

void name_stream_file(char name[NAME_MAX + 1], const char *stem, unsigned stream, uint64_t number)
{
    if (stream)
        JOIN(name, NAME_MAX + 1, stem, "_", decimal(number).text, "-", decimal(stream).text);
    else
        JOIN(name, NAME_MAX + 1, stem, "_", decimal(number).text);
}

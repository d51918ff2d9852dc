/* A run that this process has joined: its plan, its ledger, and the folder that its traces go to. */
#pragma once
#include "base/files.h"
#include "ledger.h"
#include "plan.h"

struct run {
    struct plan plan;
    struct ledger *ledger;

    /* OUTPUT/ust/UID. It stays open, so it can still be reached after chroot, or after a change of user. */
    struct lock folder_lock;
    struct held_file folder;
    char *folder_path;
    mode_t file_mode, folder_mode;
    bool is_cut_off; /* The program has closed the folder, and its path cannot be followed any more. */

    enum { NOT_FOUND, TAKES_OTHERS, TAKES_PROCESS } posting; /* What the boards last said of it. */
    uid_t user_when_cut_off;
    bool was_inherited; /* This process is a fork of one that the plan names. */
    struct run *next;
};

/* On success the run takes over the plan. Functions return a negative errno on failure. */
int run_join(struct run **run, struct plan *plan);
void run_leave(struct run *run);

/* Write to the output of another plan for the same run from now on. No thread may be writing. */
int run_move(struct run *run, const struct plan *plan);

/* The descriptor of the run's folder. */
int run_folder(struct run *run);
bool run_folder_was_removed(struct run *run);

/* Tell a recorder, without a ledger, that this process could not join its run. -ESRCH is for one that was not told
 * where the run's board is. */
void run_report_failure(const struct plan *plan, int error);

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

    /* What the last reading of the boards said about this run. */
    enum { NOT_FOUND, TAKES_OTHERS, TAKES_PROCESS } posting;
    uid_t user_when_cut_off;
    bool was_inherited; /* This process has inherited the run through fork. */
    struct run *next;
};

/* On success the run takes over the plan. These functions return a negative errno on failure. */
int run_join(struct run **run, struct plan *plan);
void run_leave(struct run *run);

/* Switch to the output of another plan for the same run. No thread may be writing. */
int run_move(struct run *run, const struct plan *plan);

/* Returns the descriptor of the run's folder. It opens the folder again if the program has closed it. */
int run_folder(struct run *run);
bool run_folder_was_removed(struct run *run);

/* Tell the recorder that this process could not join its run. This needs no ledger. -ESRCH means that the environment
 * did not name the run's board. */
void run_report_failure(const struct plan *plan, int error);

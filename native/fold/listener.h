/* Tell the fold's listener of each slice that begins or ends. */
#pragma once
#include "fold.h"

void listener_open(Fold *, Frame *);
void listener_close(Fold *, Frame *, bool is_finished);

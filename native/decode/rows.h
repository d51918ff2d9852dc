/* Turn a cursor's events into the rows of a table. */
#pragma once
#include "column.h"
#include "cursor.h"

/* Arrow's offsets have 32 bits. A batch ends at this `volume`, long before they could overflow. */
#define MOST_VOLUME ((size_t)64 << 20)

/* The first two columns of every table. The second has width 0 if the events' names are not wanted. */
enum { TIME_COLUMN, NAME_COLUMN };

/* Where the events of one class go. */
typedef struct {
    uint32_t name;    /* the number that stands for the class's name in NAME_COLUMN */
    uint32_t count;   /* of fields */
    Column **columns; /* one for each field */
} Plan;

typedef struct {
    Column root; /* Its children are the table's columns. */
    Plan *plans; /* one for each class of the trace */
    size_t plan_count;
    Batch batch;
    Run run;
} Table;

/* Add a row for each of the next events, up to `most`. Every column must have room for that many. Returns the number
 * of rows, or -1 on failure. Then an exception is set, unless memory ran out. */
ssize_t put_rows(Table *, Merger *, size_t most);

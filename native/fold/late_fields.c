/* A map from a span's id to the row of the value that its end has. */
#include "late_fields.h"
#include "map.h"
#include "rows.h"

void late_fields_read(Fold *fold, Cursor *cursor)
{
    for (const Event *event; (event = cursor->next(cursor));) {
        size_t index = event->class_index - fold->first_class;
        const Step *step = index < fold->step_count ? &fold->steps[index] : NULL;
        if (step && step->action == SPAN_END && step->key != NO_SLOT)
            map_put(fold, &fold->late_rows, 0, event->values[step->id].u, row_of_field(fold, step, event, SPAN_ROW));
    }
}

Row *late_field_row(const Fold *fold, const Step *step, const Event *event)
{
    return step->action == SPAN_BEGIN ? map_get(&fold->late_rows, 0, event->values[step->id].u) : NULL;
}

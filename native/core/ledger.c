/* Map a ledger, and leave notes in it. */
#include "ledger.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/files.h"
#include "base/text.h"

int ledger_map(struct ledger **ledger, int fd)
{
    struct stat status;
    int error = SYSTEM(fstat(fd, &status));

    if (error)
        return error;
    /* The file's owner could truncate it, and a store would then raise SIGBUS. So it must be this user's. */
    if (!S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof **ledger || status.st_uid != geteuid())
        return -EPERM;
    long address = file_map(fd, sizeof **ledger, 0);
    if (is_error(address))
        return address;
    *ledger = (struct ledger *)address;
    return 0;
}

void ledger_unmap(struct ledger *ledger)
{
    if (ledger)
        SYSTEM(munmap(ledger, sizeof *ledger));
}

void ledger_note(struct ledger *ledger, int error, const char *format, ...)
{
    char text[NOTE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t length = strlen(text);
    uint64_t hash = hash_bytes(HASH_START + error, text, length) | 1;
    for (struct note *note = ledger->notes; note < ledger->notes + LEDGER_NOTES; note++) {
        uint64_t found = 0;

        if (__atomic_compare_exchange_n(&note->hash, &found, hash, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
            memcpy(note->text, text, length);
            note->error = -error;
            store_release(note->length, length);
            return;
        }
        if (found == hash)
            return;
    }
    fetch_add(ledger->lost_notes, 1);
}

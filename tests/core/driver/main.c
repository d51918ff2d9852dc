/* Read commands, and run them. */
#include <string.h>

#include "driver.h"

#define MAX_WORDS 128

/* Read one byte at a time, so that a fork and its parent can share the input. A buffer would be copied to both. */
static bool read_line(char *line, size_t size)
{
    for (char *end = line; end < line + size && read(STDIN_FILENO, end, 1) == 1; end++) {
        if (*end == '\n') {
            *end = 0;
            return true;
        }
    }
    return false;
}

static const struct command *find(const char *name)
{
    const struct command *lists[] = {event_commands, fault_commands, plan_commands, program_commands, thread_commands};

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const struct command *command = lists[i]; command->name; command++)
            if (!strcmp(command->name, name))
                return command;
    return NULL;
}

int main(void)
{
    static char line[1 << 16];

    faults_begin();
    program_begin();
    while (read_line(line, sizeof line)) {
        char *words[MAX_WORDS + 1] = {0}, *rest = line;

        for (size_t i = 0; rest && i < MAX_WORDS; i++)
            words[i] = strsep(&rest, "\t");
        const struct command *command = find(words[0]);
        require(command);
        alarm(60); /* A deadlock must fail the test. */
        command->run(words + 1);
        putchar('\n');
        fflush(stdout);
    }
    return 0;
}

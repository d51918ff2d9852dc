/* Print, in hexadecimal, a stream that a barectf tracer writes. */
#include <stdio.h>

#include "barectf.h"

static struct barectf_main_ctx context;
static uint8_t buffer[512];
static uint64_t now;

static uint64_t read_clock(void *data)
{
    return now += 9001;
}

static int is_full(void *data)
{
    return 0;
}

static void open_packet(void *data)
{
    barectf_main_open_packet(&context, "rev. b");
}

static void close_packet(void *data)
{
    barectf_main_close_packet(&context);
    for (size_t i = 0; i < sizeof buffer; i++)
        printf("%02x", buffer[i]);
}

int main(void)
{
    struct barectf_platform_callbacks callbacks = {read_clock, is_full, open_packet, close_packet};
    const uint16_t history[] = {1, 500, 65535};
    barectf_init(&context, buffer, sizeof buffer, callbacks, NULL);
    open_packet(NULL);
    for (int n = 0; n < 200; n++)
        barectf_main_trace_reading(&context, n % 2, n % 16 - 8, 0x123456789abcdefULL * n >> 3, n % 4, n / 9.0, "probe",
                                   n % 4, history);
    close_packet(NULL);
}

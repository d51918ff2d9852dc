# Record ./app in several ways, a folder each. It must be the first process of new namespaces.
set -e
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
lttng-sessiond --no-kernel --daemonize
export LTTNG_UST_REGISTER_TIMEOUT=-1

begin() { # NAME EVENTS 'CREATE OPTIONS' CHANNEL_OPTION...
    name=$1 events=$2
    lttng create "$name" --output "$PWD/$name" $3
    shift 3
    lttng enable-channel -u channel "$@"
    lttng enable-event -u -c channel "$events"
    lttng add-context -u -t vtid -t procname -t ip -t '$app.none:here'
    lttng start
}

begin plain '*' ''
./app 400
lttng destroy

begin per-pid 'app:*' '' --buffers-pid
# They share a CPU, so that no two events have one timestamp. Readers may give such events in different orders.
cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
taskset -c "$cpu" ./app 200 & taskset -c "$cpu" ./app 200
wait
lttng destroy

begin files 'app:*' '' --subbuf-size 4096 --num-subbuf 64 --tracefile-size 4096
./app 400
lttng destroy

begin chunks 'app:*' ''
./app 200
lttng rotate
./app 200
lttng destroy

begin snapshots 'app:*' --snapshot
./app 200
lttng snapshot record
./app 200
lttng snapshot record
lttng destroy

begin lossy app:all '' --subbuf-size 4096 --num-subbuf 2 --read-timer 200000
./app 10000
lttng destroy

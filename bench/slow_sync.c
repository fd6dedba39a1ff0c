/* Makes a program's syncs slow, through LD_PRELOAD.

   Each takes SYNC_MS longer. If the file that SYNC_STALLS names exists, the next removes it and takes 2 s. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
    usleep(unlink(getenv("SYNC_STALLS")) == 0 ? 2000000 : 1000 * atoi(getenv("SYNC_MS")));
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }

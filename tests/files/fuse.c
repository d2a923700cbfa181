/* Preloaded, this kills its process before write number `fuse`, whichever library makes it. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

int fuse;

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    if (fuse && !--fuse) raise(SIGKILL);
    return syscall(SYS_pwrite64, fd, data, size, offset);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
    return pwrite(fd, data, size, offset);
}

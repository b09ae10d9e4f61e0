/* A stand-in for libcufile, on top of the one for libcuda. Like the real one it starts a log in
 * the working folder, and takes no file that has lost its name. It moves 12 KiB a call at most.
 *
 *   STAND_IN_CUFILE=refuse   takes no file
 *   STAND_IN_CUFILE=fail     fails after the first write
 *   STAND_IN_CUFILE=flip     flips a bit both ways, which reading back with cuFile cannot see
 *   STAND_IN_CUFILE=overrun  writes a block too many
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 4096, MOST_AT_ONCE = 3 * BLOCK, HANDLE_NOT_REGISTERED = 5027, INTERNAL_ERROR = 5030,
       CANNOT_REOPEN = 5031 };

struct status { int code, cuda_code; };
struct descriptor { int type; union { int fd; void *handle; } file; void *operations; };

int cuMemcpy(void *to, const void *from, size_t len);

static _Alignas(BLOCK) char bounce[MOST_AT_ONCE];

static int planted(const char *fault) {
    const char *plan = getenv("STAND_IN_CUFILE");
    return plan && !strcmp(plan, fault);
}

struct status cuFileHandleRegister(void **handle, struct descriptor *descriptor) {
    close(open("cufile.log", O_WRONLY | O_CREAT | O_APPEND, 0644));
    if (descriptor->type != 1 || descriptor->operations) abort();
    struct stat file;
    if (fstat(descriptor->file.fd, &file) || file.st_nlink == 0) return (struct status){CANNOT_REOPEN, 0};
    if (planted("refuse")) return (struct status){HANDLE_NOT_REGISTERED, 0};
    *handle = (void *)(intptr_t)descriptor->file.fd;
    return (struct status){0, 0};
}

void cuFileHandleDeregister(void *handle) { (void)handle; }

ssize_t cuFileWrite(void *handle, const char *base, size_t len, off_t in_file, off_t in_memory) {
    if (planted("fail") && in_file > 0) return -INTERNAL_ERROR;
    size_t now = len < MOST_AT_ONCE ? len : MOST_AT_ONCE;
    if (cuMemcpy(bounce, base + in_memory, now)) abort();
    bounce[0] ^= planted("flip");
    if (planted("overrun") && pwrite((intptr_t)handle, bounce, BLOCK, in_file + now) < 0) return -1;
    return pwrite((intptr_t)handle, bounce, now, in_file);
}

ssize_t cuFileRead(void *handle, char *base, size_t len, off_t in_file, off_t in_memory) {
    ssize_t moved = pread((intptr_t)handle, bounce, len < MOST_AT_ONCE ? len : MOST_AT_ONCE, in_file);
    bounce[0] ^= planted("flip");
    if (moved > 0 && cuMemcpy(base + in_memory, bounce, moved)) abort();
    return moved;
}

/* hostalloc: counts a test client's host memory, and refuses what would get it killed.
 *
 * Only memory that passes through these calls counts. The HOSTALLOC_* variables are read when the
 * library loads. Any thread may make any call, as long as no two race on the same memory.
 *
 * A call that fails returns null or false, changes no total, sets errno and leaves its reason in
 * hostalloc_last_refusal().
 */
#ifndef HOSTALLOC_H
#define HOSTALLOC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The hot calls skip the linker's stub, which is a twentieth of a small allocation. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__)
#define HOSTALLOC_DIRECT __attribute__((__noplt__))
#else
#define HOSTALLOC_DIRECT
#endif

/* ---- Blocks
 *
 * They come from the C library's heap. A request above HOSTALLOC_THRESHOLD is checked against the
 * limit and free memory. Null always means failure: a size of zero gives a block of no bytes.
 */

/* Uninitialised, or filled with HOSTALLOC_FILL. */
HOSTALLOC_DIRECT void *hostalloc_malloc(size_t size);

/* Zeroed. Fails if count * size overflows. */
void *hostalloc_calloc(size_t count, size_t size);

/* `alignment` is any power of two, and `size` need not be a multiple of it. */
void *hostalloc_aligned_alloc(size_t alignment, size_t size);

/* Only growth is charged, and a shrink is never refused. On failure `block` is untouched. A null
 * `block` allocates. As with realloc, an extended alignment is not kept. */
void *hostalloc_realloc(void *block, size_t size);

/* Uncounts and frees a block from the calls above. Null does nothing. A pointer that is not
 * counted is a misuse (HOSTALLOC_ON_MISUSE) and is not freed.
 *
 * Plain free works too, but leaves the block counted until its memory is handed out again. */
HOSTALLOC_DIRECT void hostalloc_free(void *block);

/* As hostalloc_free, but a block that is not counted is passed on to free. For operator delete,
 * which also gets blocks from libraries that have an operator new of their own. */
HOSTALLOC_DIRECT void hostalloc_delete(void *block);

/* ---- Blocks for an interface that has its own threshold */

/* HOSTALLOC_THRESHOLD if that is set, and otherwise `fallback`. */
size_t hostalloc_threshold_or(size_t fallback);

/* Like hostalloc_malloc and hostalloc_calloc, but checked only above `threshold`. */
HOSTALLOC_DIRECT void *hostalloc_malloc_with_threshold(size_t size, size_t threshold);
void *hostalloc_calloc_with_threshold(size_t count, size_t size, size_t threshold);

#undef HOSTALLOC_DIRECT

/* ---- Pinned memory */

/* Page-locked for HOSTALLOC_BACKEND, pooled, and checked at every size. Its contents are
 * unspecified. It is aligned to 64 bytes, and to 4 KiB if it is that large. */
void *hostalloc_pinned_alloc(size_t size);

/* Returns a buffer to the pool at once, so wait first for the copies that use it. Null does
 * nothing, and an unknown pointer is a misuse. */
void hostalloc_pinned_free(void *buffer);

/* Gives the pool's idle memory back to the system, and returns how many bytes that was. It waits
 * up to 10 seconds for the device's running work. */
size_t hostalloc_pinned_trim(void);

/* ---- Memory allocated elsewhere */

/* GCC otherwise takes a const pointer to be read, and warns if the memory is uninitialised. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
#define HOSTALLOC_ADDRESS_ONLY __attribute__((__access__(__none__, 1)))
#else
#define HOSTALLOC_ADDRESS_ONLY
#endif

/* Counts `size` bytes at `memory` without a check, in place of what was counted at that address.
 * Null is ignored, and a size of zero leaves no record. Fails for a size of 256 TiB or more. */
HOSTALLOC_ADDRESS_ONLY bool hostalloc_count(const void *memory, size_t size);

/* Uncounts what was counted at `memory`, a block included, and returns its size: zero for an
 * unknown pointer. It frees nothing. Call it before the memory is released. */
HOSTALLOC_ADDRESS_ONLY size_t hostalloc_uncount(const void *memory);

#undef HOSTALLOC_ADDRESS_ONLY

/* Whether `size` bytes would be admitted now. It checks every size, and holds and prints nothing. */
bool hostalloc_check(size_t size);

typedef struct hostalloc_reservation hostalloc_reservation;

/* Checks and counts `size` bytes in one step, for memory that has no address yet. */
hostalloc_reservation *hostalloc_reserve(size_t size);

/* Gives a reservation back; do so only once. Null does nothing. */
void hostalloc_release(hostalloc_reservation *reservation);

/* ---- Figures */

/* The bytes of all blocks, counted memory, pinned buffers and reservations. Exact when no other
 * thread is allocating or freeing. */
size_t hostalloc_bytes_in_use(void);

/* The high-water mark of the bytes in use, to within 64 KiB for each thread. */
size_t hostalloc_peak_bytes(void);

/* The number of blocks and counted addresses. */
size_t hostalloc_live_blocks(void);

/* The largest request that would be admitted now, or SIZE_MAX if nothing bounds it. */
size_t hostalloc_bytes_available(void);

/* What the machine and every enclosing cgroup have left, even when checks are off. SIZE_MAX if
 * that cannot be read. */
size_t hostalloc_system_free_bytes(void);

/* ---- Refusals */

/* Why this thread's last failed call failed, or "". The text is good until its next failed call
 * or its end. */
const char *hostalloc_last_refusal(void);

/* Whether that failure should skip the test and not fail it, because the limit or the machine is too
 * small. It is no skip if the request is over 32 TiB, if the test has gone past its
 * hostalloc_test_needs, if it would fit but for what earlier tests left allocated, or if
 * HOSTALLOC_ON_SKIP is `fail`. */
bool hostalloc_last_refusal_is_skip(void);

/* For adapters to a harness that skips without asking: says that the running test is being skipped.
 * If a call has failed in it and HOSTALLOC_ON_SKIP is `fail`, returns true: the test is recorded as
 * failed, and the process will exit with status 1. */
bool hostalloc_note_skip(void);

/* ---- Tests
 *
 * A process runs one test at a time. If HOSTALLOC_REPORT is set, the process as a whole is
 * recorded without any call, so a program that is one test needs only hostalloc_test_needs.
 */

typedef enum hostalloc_outcome {
    HOSTALLOC_PASSED = 0,
    HOSTALLOC_FAILED = 1,
    HOSTALLOC_SKIPPED = 2
} hostalloc_outcome;

/* Waits for a share of `bytes` in the budget that all of the user's test processes draw on, and
 * holds it until hostalloc_test_end or exit. Fails if it can never fit, or after HOSTALLOC_WAIT.
 * Asking for more than is held gives the share up and joins the queue again.
 *
 * A share taken outside a test covers every later test, until exit or a hostalloc_test_end that is
 * outside a test too. */
bool hostalloc_test_needs(size_t bytes);

/* Starts the test `name`, whose record covers every thread. A test still running is ended. */
void hostalloc_test_begin(const char *name);

/* For adapters to a harness, before hostalloc_test_end: why the running test must fail although its
 * harness would pass or skip it, or null. It may have misused a block, or be skipped after a refusal
 * that came from a wrong length or from earlier tests' leaks. The text is good until the next call
 * of this or of hostalloc_test_end. */
const char *hostalloc_test_failure(bool is_skipped);

/* Ends the test's record and gives its share back. `reason` may be null. */
void hostalloc_test_end(hostalloc_outcome outcome, const char *reason);

#ifdef __cplusplus
}
#endif

#endif

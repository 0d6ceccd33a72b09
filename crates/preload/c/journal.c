// Records which files the job writes outside its own folders. ../src/journal.rs describes the format.
#include "preload.h"

#include <sys/uio.h>
#include <time.h>

// After this many records for one path, a process records it as open for good, so that a loop cannot fill the journal.
enum { MAX_REPEATS = 1000 };
enum { NO_FD = -1, NO_SIZE = -1 };

// The descriptors whose close is to be recorded. One that was open at a fork is SHARED: the child may still write to it.
static enum __attribute__((packed)) { UNNOTED, NOTED, SHARED } descriptors[4096];
// The process to which `descriptors` belongs. A child of vfork shares this memory, and must leave it alone.
static pid_t holder;

DECLARE_NEXT(fork);

void journal_set_up(void) {
    (void)NEXT(fork);
    holder = getpid();
    journal_opened(STDOUT_FILENO, false);
    journal_opened(STDERR_FILENO, false);
}

// How often each path has been recorded, by its hash. There is no lock: a race between threads costs at most a record.
static struct {
    uint32_t hash, count;
} repeats[256];

static bool is_of_interest(const char *path) {
    return !is_under(path, text(table->output_dir)) && !is_under(path, "/dev") && !is_under(path, "/proc") &&
           !is_under(path, "/sys") && !strstr(path, "/__pycache__/");
}

static uint32_t count_repeat(const char *path) {
    uint32_t key = hash(path, strlen(path));
    __typeof__(*repeats) *slot = &repeats[key % (sizeof repeats / sizeof *repeats)];
    if (slot->hash != key) *slot = (__typeof__(*slot)){key, 0};
    return slot->count > MAX_REPEATS ? slot->count : ++slot->count;
}

static long long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static void write_record(char kind, int fd, const struct stat *file, const char *path) {
    char fields[128];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int length = snprintf(fields, sizeof fields, "%c %lld %d %d %llu %lld %lld ", kind, nanoseconds(now), getpid(), fd,
                          (unsigned long long)file->st_ino, (long long)file->st_size, nanoseconds(file->st_mtim));
    struct iovec record[] = {{fields, (size_t)length}, {(char *)path, strlen(path) + 1}};
    int journal = sys_open(AT_FDCWD, text(table->journal), O_WRONLY | O_APPEND | O_CLOEXEC, 0);
    if (journal < 0) return;
    syscall(SYS_writev, journal, record, 2);
    sys_close(journal);
}

// Writes a record, unless the path is of no interest or has had too many. Returns whether to record its close too.
static bool note(char kind, int fd, const struct stat *file, const char *path) {
    uint32_t count = is_of_interest(path) ? count_repeat(path) : UINT32_MAX;
    if (count < MAX_REPEATS) write_record(kind, fd, file, path);
    if (count == MAX_REPEATS) write_record('O', NO_FD, file, path);
    return count < MAX_REPEATS;
}

static int access_mode(int fd) { return (int)syscall(SYS_fcntl, fd, F_GETFL) & O_ACCMODE; }

static bool is_file_being_written(int fd, struct stat *file) {
    return sys_stat(fd, "", file, AT_EMPTY_PATH) == 0 && S_ISREG(file->st_mode) && access_mode(fd) != O_RDONLY;
}

// Finds the path of `fd`. It fails for a private copy of the code, which goes by its original's path but is another file.
static bool name_file(int fd, const struct stat *file, char path[PATH_MAX]) {
    struct stat named;
    return path_of(fd, path) && sys_stat(AT_FDCWD, path, &named, 0) == 0 && named.st_ino == file->st_ino;
}

static bool fits(int fd) { return fd >= 0 && (size_t)fd < sizeof descriptors / sizeof *descriptors; }

EXPORT pid_t fork(void) {
    for (int fd = 0; fits(fd); fd++) {
        if (descriptors[fd] == NOTED) descriptors[fd] = SHARED;
    }
    pid_t child = NEXT(fork)();
    if (child == 0) {
        holder = getpid();
        memset(descriptors, UNNOTED, sizeof descriptors);
    }
    return child;
}

void journal_opened(int fd, bool replaces) {
    KEEP_ERRNO;
    struct stat file;
    char path[PATH_MAX];
    if (!table || !is_file_being_written(fd, &file) || !name_file(fd, &file, path)) return;
    bool is_noted = note(replaces || file.st_size == 0 ? 'T' : 'O', fd, &file, path);
    if (is_noted && fits(fd) && holder == getpid()) descriptors[fd] = NOTED;
}

// Returns whether journal_after_close is to be called.
bool journal_before_close(int fd, struct closing *closing) {
    KEEP_ERRNO;
    struct stat file;
    if (!fits(fd) || descriptors[fd] == UNNOTED || holder != getpid()) return false;
    bool is_shared = descriptors[fd] == SHARED;
    descriptors[fd] = UNNOTED;
    if (!is_file_being_written(fd, &file)) return false;
    closing->inode = file.st_ino;
    // A file that is also open for reading may be mapped, and be written through the mapping after its close.
    closing->is_final = !is_shared && access_mode(fd) == O_WRONLY;
    if (!name_file(fd, &file, closing->path)) closing->path[0] = '\0';
    return true;
}

// The size and time are read after the close, since only then is a stream flushed, and does NFS know the time.
void journal_after_close(int fd, const struct closing *closing) {
    KEEP_ERRNO;
    tools_after_write(closing->path);
    struct stat file = {0};
    bool is_final = closing->is_final && sys_stat(AT_FDCWD, closing->path, &file, 0) == 0 && file.st_size > 0;
    if (!is_final) file.st_size = NO_SIZE;
    file.st_ino = closing->inode;
    write_record('C', fd, &file, closing->path);
}

// At exit, libc flushes its streams only after this destructor, so the sizes are not final.
__attribute__((destructor)) static void close_all(void) {
    struct closing closing;
    for (int fd = 0; fits(fd); fd++) {
        if (!journal_before_close(fd, &closing)) continue;
        closing.is_final = false;
        journal_after_close(fd, &closing);
    }
}

static void note_path(char kind, int dir, const char *path) {
    KEEP_ERRNO;
    struct stat file;
    char whole[PATH_MAX];
    if (!table || !path || sys_stat(dir, path, &file, AT_SYMLINK_NOFOLLOW) || !resolve(dir, path, whole)) return;
    if (S_ISREG(file.st_mode)) note(kind, NO_FD, &file, whole);
    if (S_ISDIR(file.st_mode) && kind == 'P') note('D', NO_FD, &file, whole);
}

// The job has moved or linked a file or a folder to `path`.
void journal_placed(int dir, const char *path) { note_path('P', dir, path); }

// The job has changed a file's length or time without opening it.
void journal_altered(int dir, const char *path) { note_path('A', dir, path); }

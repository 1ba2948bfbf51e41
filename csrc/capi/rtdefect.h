/* rtdefect's C interface. It runs the Python runtime inside this process.
 *
 * Any thread may call any function. All text is UTF-8, and all results go into the caller's memory.
 * `rtdefect doctor` prints the compiler and linker flags.
 */
#ifndef RTDEFECT_H
#define RTDEFECT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct rtdefect_engine rtdefect_engine;
typedef struct rtdefect_line rtdefect_line;

typedef enum {
  RTDEFECT_OK = 0,
  RTDEFECT_BAD_INPUT = 1,     /* a null pointer, or a frame or value that cannot be used */
  RTDEFECT_BAD_HANDLE = 2,    /* null, or already closed */
  RTDEFECT_BAD_FILE = 3,      /* missing, damaged, or from a newer release */
  RTDEFECT_UNAVAILABLE = 4,   /* no such environment, package or GPU */
  RTDEFECT_SELF_TEST = 5,     /* the engine gives wrong answers on this machine */
  RTDEFECT_NOT_INSPECTED = 6, /* the backend failed */
  RTDEFECT_INTERNAL = 7
} rtdefect_status;

/* Reserved codes. A class's own code lies between them. */
enum { RTDEFECT_CODE_NOT_INSPECTED = 0, RTDEFECT_CODE_UNKNOWN = 65535 };

/* Grey pixels. They are only read, and only during the call. */
typedef struct {
  const void* pixels;
  int32_t width_px;
  int32_t height_px;
  int64_t stride_bytes; /* from one row to the next */
  int32_t bit_depth;    /* 8 for bytes; 9 to 16 for the low bits of 16-bit words */
} rtdefect_frame;

typedef struct {
  int32_t code;    /* of the nearest class; RTDEFECT_CODE_UNKNOWN if unknown and that class is ok */
  int32_t unknown; /* 1 if the frame is like no known class */
  float score;     /* calibrated confidence */
  float novelty;   /* distance over the threshold; above 1 is unknown */
  char engine[16]; /* the id of the engine that answered */
} rtdefect_verdict;

typedef enum {
  RTDEFECT_EVENT_NONE = 0,
  RTDEFECT_EVENT_DEFECT = 1,
  RTDEFECT_EVENT_NOT_INSPECTED = 2,
  RTDEFECT_EVENT_ALARM = 3
} rtdefect_event_kind;

typedef struct {
  int32_t kind; /* an rtdefect_event_kind */
  int32_t code;
  int32_t unknown;
  float score;
  int64_t top_px, left_px, height_px, width_px; /* rows count from the coil's start */
  /* NaN without a scale; an encoder alone gives along_m and length_mm. */
  double along_m, across_mm, length_mm, width_mm;
  char engine[16];
  char label[64]; /* a defect's class, a span's cause, or what an alarm is about; may be cut */
  char detail[192];
} rtdefect_event;

/* Why this thread's last failed call failed. The text lasts until its next call. */
const char* rtdefect_last_error(void);

/* Starts Python from the virtual environment in which rtdefect is installed; NULL means the one
 * that holds this library. If Python is already running, it is joined as it is. Call this first;
 * more calls do nothing. Python is never finalised, and signal handlers and the locale are left
 * alone. */
rtdefect_status rtdefect_start(const char* environment);

/* Opens an engine, a model or a starter, warm and self-tested. 0 threads is the default. */
rtdefect_status rtdefect_open(const char* path, int32_t threads, int32_t gpu,
                              rtdefect_engine** engine);

/* Fills `count` verdicts. If it fails, those without an answer say RTDEFECT_CODE_NOT_INSPECTED. */
rtdefect_status rtdefect_predict(rtdefect_engine* engine, const rtdefect_frame* frames,
                                 size_t count, rtdefect_verdict* verdicts);

/* Loads and tests `path` aside, then switches between two calls; NULL reads the engine's own file
 * again. If it fails, the old engine keeps running. Changing a code's meaning needs `force`. */
rtdefect_status rtdefect_swap(rtdefect_engine* engine, const char* path, int32_t force);

/* The name of a code's class, cut to fit `size` bytes. */
rtdefect_status rtdefect_label(rtdefect_engine* engine, int32_t code, char* name, size_t size);

rtdefect_status rtdefect_close(rtdefect_engine* engine);

/* A line inspects an endless strip. `mm_per_px` is 0 if unknown. A `live` line never makes the
 * caller wait: what it cannot keep up with is reported as not inspected. */
rtdefect_status rtdefect_line_open(rtdefect_engine* engine, double mm_per_px, int32_t live,
                                   rtdefect_line** line);

/* `position_m` is the encoder's reading at the first of the rows, or NULL. */
rtdefect_status rtdefect_line_push(rtdefect_line* line, const rtdefect_frame* rows,
                                   const double* position_m);

/* Reports rows that the camera dropped. */
rtdefect_status rtdefect_line_skip(rtdefect_line* line, int64_t row_count);

/* Ends the coil, which completes its last events. The next rows start a new one. */
rtdefect_status rtdefect_line_finish(rtdefect_line* line);

/* Takes the next event; its kind is RTDEFECT_EVENT_NONE if none is waiting. */
rtdefect_status rtdefect_line_next(rtdefect_line* line, rtdefect_event* event);

rtdefect_status rtdefect_line_close(rtdefect_line* line);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif

/* Reaches the library only through dlopen with local symbols, as C# does, and checks its promises.
 *
 *   host LIBRARY ENVIRONMENT ENGINE WINDOW_ENGINE < a 64x64 frame
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <rtdefect.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void* library;
#define CALL(name, ...) \
  ((__typeof__(&rtdefect_##name))dlsym(library, "rtdefect_" #name))(__VA_ARGS__)
#define EXPECT(holds) \
  if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, CALL(last_error)), exit(1)
#define FAILS(status, cause, ...) \
  EXPECT(CALL(__VA_ARGS__) == RTDEFECT_##status && strstr(CALL(last_error), cause))

enum { kSide = 64, kStride = 80 };
static unsigned char bytes[kSide][kStride];
static const rtdefect_frame frame = {bytes, kSide, kSide, kStride, 8};
static rtdefect_engine* engine;
static rtdefect_verdict first;

static void* start(void* environment) {
  EXPECT(!CALL(start, environment));
  return NULL;
}

static void* classify(void* unused) {
  for (int i = 0; i < 200; ++i) {
    rtdefect_verdict verdict;
    EXPECT(!CALL(predict, engine, &frame, 1, &verdict) && verdict.novelty == first.novelty);
  }
  return unused;
}

static void check_threads_and_swaps(void) {
  pthread_t threads[8];
  for (int i = 0; i < 8; ++i) pthread_create(&threads[i], NULL, classify, NULL);
  EXPECT(!CALL(swap, engine, NULL, 0));
  FAILS(BAD_FILE, "gone.rtd", swap, engine, "gone.rtd", 0);
  FAILS(BAD_INPUT, "force", swap, engine, "neu-fast", 0);
  for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
}

static void check_frames(void) {
  static uint16_t words[kSide][kSide];
  for (int y = 0; y < kSide; ++y) {
    for (int x = 0; x < kSide; ++x) words[y][x] = bytes[y][x] << 4;
  }
  rtdefect_frame both[2] = {frame, {words, kSide, kSide, 2 * kSide, 12}};
  rtdefect_verdict verdicts[2];
  EXPECT(!CALL(predict, engine, both, 2, verdicts) && verdicts[1].novelty == first.novelty);
  both[1].bit_depth = 9;
  FAILS(BAD_INPUT, "more than 9 bits", predict, engine, both, 2, verdicts);
  EXPECT(verdicts[0].code == RTDEFECT_CODE_NOT_INSPECTED);
  both[1].stride_bytes = kSide;
  FAILS(BAD_INPUT, "stride", predict, engine, both, 2, verdicts);
  both[0].pixels = NULL;
  FAILS(BAD_INPUT, "null", predict, engine, both, 1, verdicts);
  FAILS(BAD_INPUT, "null", predict, engine, &frame, 1, NULL);
  FAILS(BAD_HANDLE, "null", predict, NULL, &frame, 1, verdicts);
}

static void check_line(const char* path) {
  rtdefect_engine* windows;
  rtdefect_line* line;
  rtdefect_event event;
  static unsigned char dark[300][300];
  EXPECT(!CALL(open, path, 1, 0, &windows) && !CALL(line_open, windows, 0.5, 0, &line));
  const double position_m = 3;
  EXPECT(!CALL(line_push, line, &(rtdefect_frame){dark, 300, 300, 300, 8}, &position_m));
  EXPECT(!CALL(line_skip, line, 10) && !CALL(line_finish, line));
  EXPECT(!CALL(line_next, line, &event) && event.kind == RTDEFECT_EVENT_NOT_INSPECTED);
  EXPECT(!strcmp(event.label, "dark camera") && fabs(event.along_m - 3.075) < 1e-9);
  EXPECT(!CALL(line_next, line, &event) && event.top_px == 300 && event.height_px == 10);
  EXPECT(!CALL(line_next, line, &event) && event.kind == RTDEFECT_EVENT_NONE);
  FAILS(BAD_HANDLE, "closed", close, (rtdefect_engine*)line);
  EXPECT(!CALL(line_close, line) && !CALL(close, windows));
  FAILS(BAD_HANDLE, "closed", line_finish, line);

  /* This one is left at work when the process exits. */
  static unsigned char steel[8000][2000];
  memset(steel, 128, sizeof steel);
  EXPECT(!CALL(open, path, 1, 0, &windows) && !CALL(line_open, windows, 0, 1, &line));
  EXPECT(!CALL(line_push, line, &(rtdefect_frame){steel, 2000, 8000, 2000, 8}, NULL));
}

int main(int argc, char** argv) {
  struct sigaction before[32] = {0}, after;
  for (int number = 1; number < 32; ++number) sigaction(number, NULL, &before[number]);
  if (argc != 5 || !(library = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL))) return 2;
  for (int y = 0; y < kSide; ++y) EXPECT(fread(bytes[y], kSide, 1, stdin));

  FAILS(UNAVAILABLE, "rtdefect_start", open, argv[3], 1, 0, &engine);
  FAILS(UNAVAILABLE, "nowhere", start, "nowhere");
  pthread_t starter; /* Python starts on a thread that then ends */
  pthread_create(&starter, NULL, start, argv[2]);
  pthread_join(starter, NULL);
  start(argv[2]);
  FAILS(BAD_FILE, "gone.rtd", open, "gone.rtd", 1, 0, &engine);
  EXPECT(!CALL(open, argv[3], 1, 0, &engine) && !CALL(predict, engine, &frame, 1, &first));

  check_threads_and_swaps();
  check_frames();
  check_line(argv[4]);
  char label[3];
  EXPECT(!CALL(label, engine, first.code, label, sizeof label) && !CALL(close, engine));
  FAILS(BAD_HANDLE, "closed", predict, engine, &frame, 1, &(rtdefect_verdict){0});
  FAILS(BAD_HANDLE, "closed", close, engine);

  for (int number = 1; number < 32; ++number) {
    EXPECT(sigaction(number, NULL, &after) || after.sa_handler == before[number].sa_handler);
  }
  EXPECT(!strcmp(setlocale(LC_ALL, NULL), "C"));
  printf("%d %s %.3f %s\n", first.code, label, first.score, first.engine);
  return dlclose(library);
}

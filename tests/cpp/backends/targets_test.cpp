#include "backends/cpu/targets.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>

#include "jit/cache.h"
#include "process_support.h"
#include "tilewright/error.h"

namespace tilewright::cpu {
namespace {

using test::ScopedVariable;
using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(Targets, DefaultsToTheBestTarget) {
  const ScopedVariable unset("TILEWRIGHT_TARGET", nullptr);
  const Target target = host_target();
  EXPECT_EQ(target.name, usable_targets().front());
  EXPECT_EQ(usable_targets().back(), "portable");
  EXPECT_GE(target.cores, 4);
  EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(target.cores)));
  EXPECT_GT(target.l2_bytes, target.l1_bytes);
}

TEST(Targets, EachTargetDescribesWhatItsFlagsEnable) {
  const std::string source = R"(
extern "C" [[gnu::visibility("default")]] bool tilewright_kernel(void*, int** data, const long*) {
  int* found = data[0];
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
  found[0] = 32, found[1] = 1;
#endif
#ifdef __AVX512BW__
  found[0] = 64;
#endif
#ifdef __AVX512VNNI__
  found[2] = 1;
#endif
#ifdef __AVX512BF16__
  found[3] = 1;
#endif
  return found != nullptr;
})";
  const test::TemporaryDirectory cache;
  const ScopedVariable location("TILEWRIGHT_CACHE_DIR", cache.path().c_str());
  for (const std::string& name : usable_targets()) {
    const ScopedVariable choice("TILEWRIGHT_TARGET", name.c_str());
    const Target target = host_target();
    EXPECT_EQ(target.name, name);
    int found[] = {16, 0, 0, 0};
    void* data[] = {found};
    jit::load_or_build(source, target).callable().entry(nullptr, data, nullptr);
    EXPECT_THAT(found, ::testing::ElementsAre(target.vector_bytes, target.dot_int16, target.dot_int8,
                                              target.dot_bfloat16))
        << name;
  }
}

TEST(Targets, AnUnknownTargetListsTheUsableOnes) {
  const ScopedVariable choice("TILEWRIGHT_TARGET", "sse9");
  EXPECT_THAT([] { host_target(); }, ::testing::ThrowsMessage<ValueError>(
                                         AllOf(HasSubstr("TILEWRIGHT_TARGET is 'sse9'"),
                                               HasSubstr(usable_targets().front()), HasSubstr("portable"))));
}

}  // namespace
}  // namespace tilewright::cpu

<?xml version="1.0" encoding="utf-8"?>
<testsuites name="opdiff" tests="3" time="1.92" failures="1" errors="0" skipped="1">
  <testsuite name="opdiff: onnxruntime 1.32.0" tests="3" time="1.92" failures="1" errors="0" skipped="1" timestamp="2026-12-30T07:46:53+00:00">
    <testcase classname="opdiff.AveragePool" name="AveragePool" time="0.47">
      <system-out>17 agree, 2 wrong-shape, 1 imprecise</system-out>
    </testcase>
    <testcase classname="opdiff.AveragePool" name="averagepool-wrong-shape-b2db01">
      <failure message="AveragePool: wrong shape; needs auto_pad=SAME_LOWER, dilations&gt;1, kernel_shape&gt;1, size&gt;1">AveragePool-19: wrong shape on onnxruntime 1.32.0 (CPU, optimizations off)
needs: auto_pad=SAME_LOWER, dilations&gt;1, kernel_shape&gt;1, size&gt;1
at fault: the AveragePool kernel

  y = AveragePool&lt;auto_pad="SAME_LOWER", dilations=[2], kernel_shape=[2]&gt;(x)
  x        float32[1,1,2]  [[[1, 2]]]
  expected float32[1,1,2]  [[[2, 1]]]
  got      float32[1,1,1]  [[[2]]]

replay: opdiff replay report/findings/averagepool-wrong-shape-b2db01</failure>
    </testcase>
    <testcase classname="opdiff.AveragePool" name="averagepool-imprecise-e7df00">
      <skipped message="new finding: AveragePool: imprecise; needs an intermediate may overflow, kernel_shape&gt;1, size&gt;1">AveragePool-19: imprecise on onnxruntime 1.32.0 (CPU, optimizations off)
needs: an intermediate may overflow, kernel_shape&gt;1, size&gt;1
at fault: the AveragePool kernel

  y = AveragePool&lt;kernel_shape=[2]&gt;(x)
  x        float32[1,1,2]  [[[1.7014118e+38, 1.7014118e+38]]]
  expected float32[1,1,1]  [[[1.7014118e+38]]]
  got      float32[1,1,1]  [[[inf]]]
  differs at [0,0,0]: error inf, where rounding allows 6.1e+31; extra rounding or an overflow on the way would account for it

replay: opdiff replay report/findings/averagepool-imprecise-e7df00 --strict</skipped>
    </testcase>
  </testsuite>
</testsuites>

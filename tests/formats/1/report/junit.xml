<?xml version="1.0" encoding="utf-8"?>
<testsuites name="opdiff" tests="2" time="3.38" failures="1" errors="0" skipped="0">
  <testsuite name="opdiff: onnxruntime 1.32.0" tests="2" time="3.38" failures="1" errors="0" skipped="0" timestamp="2026-12-25T14:29:12+00:00">
    <testcase classname="opdiff.AveragePool" name="AveragePool" time="0.82">
      <system-out>16 agree, 4 wrong-shape</system-out>
    </testcase>
    <testcase classname="opdiff.AveragePool" name="averagepool-wrong-shape-8bffaa">
      <failure message="AveragePool: wrong shape; needs auto_pad=SAME_UPPER, dilations&gt;1, kernel_shape&gt;1, size&gt;1">AveragePool-19: wrong shape on onnxruntime 1.32.0 (CPU, optimizations off)
needs: auto_pad=SAME_UPPER, dilations&gt;1, kernel_shape&gt;1, size&gt;1

  y = AveragePool&lt;auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]&gt;(x)
  x        float32[1,1,2]  [[[1, 2]]]
  expected float32[1,1,2]  [[[2, 1]]]
  got      float32[1,1,1]  [[[1]]]

replay: opdiff replay report/findings/averagepool-wrong-shape-8bffaa</failure>
    </testcase>
  </testsuite>
</testsuites>

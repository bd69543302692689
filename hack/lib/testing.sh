# shellcheck shell=bash
# What the end-to-end tests share. Sourced after tools.sh.

# run_tests FUNCTION...
run_tests() {
  local test
  for test in "$@"; do
    echo -n "test $test ... "
    "$test" >/dev/null
    echo ok
  done
}

# expect ACTUAL PATTERN
expect() {
  # shellcheck disable=SC2053 # a pattern is meant
  [[ $1 == $2 ]] || die "expected '$2', found '$1'"
}

# Prints who holds ratline's Lease.
holder() {
  kubectl -n ratline-system get lease ratline -o jsonpath='{.spec.holderIdentity}'
}

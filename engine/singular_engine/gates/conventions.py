"""Which paths are tests, and which configure them, by the conventions of many ecosystems."""

import re

_TEST_FOLDER = re.compile(
    r"""(?:^|/)(?:(?i:tests?|specs?|e2e|cypress|testdata|test[-_](?:data|fixtures|cases|suite|support)|testsuite
    |(?:unit|integration|functional|acceptance|e2e|smoke)[-_]?tests?|snapshots|goldens?)
    |__(?:tests?|snapshots|fixtures|mocks)__|[\w.]+[a-z.]Tests|[\w.]+\.Test)/
    |^(?:testing|t|fixtures|expected|features/(?:steps|step_definitions|support))/|(?:^|/)src/\w+Test/""",
    re.VERBOSE,
)
_TEST_NAME = re.compile(
    r"""(?:tests?|test[-_].+|.+[-_.](?:tests?|unittest))\.\w+|.+[._](?:spec|cy|e2e|e2e-spec)\.(?:[cm]?[jt]sx?|rb|lua|cr|sh)
    |(?:.*[a-z0-9](?:Tests?|Spec|IT|TestCase)|Test[A-Z]\w*)\.(?:java|kt|scala|groovy|cs|fs|vb|php|swift|m|hs|cpp)
    |.+_SUITE\.erl|.+\.Tests\.ps1|.+\.(?:bats|snap|ambr|golden|feature|t|robot|expected|tftest\.hcl)
    |.+\.(?:approved|verified|expected|golden)\.\w+|(?:expected|golden)(?:[-_.].*)?(?<!\.py)(?<!\.js)(?<!\.ts)(?<!\.go)""",
    re.VERBOSE,
)
# These look like tests and are not: a workflow, a list of dependencies, a page of the manual.
_NOT_A_TEST = re.compile(
    r"^\.github/|^docs?/.*\.(?:md|rst|txt)$|(?:^|/)(?:README[^/]*|[^/]*requirements[^/]*\.(?:txt|in)|requirements/[^/]+)$"
    r"|(?:^|/)specs?/[^/]*\.md$|^[^/]+\.(?:md|rst)$"
)
_CONFIGURATION = re.compile(
    r"""conftest\.py|\.?pytest\.(?:ini|toml)|(?:site|user)customize\.py|.+\.pth|noxfile\.py|tox\.toml|\.coveragerc
    |(?:jest|vitest|playwright|cypress|ava|wdio|karma|web-test-runner|node)(?:[.-][\w-]+)*\.(?:config|conf|workspace)\.\w+
    |(?:jest|vitest)[.-]setup\.\w+|setup-?[Tt]ests?\.\w+|\.(?:mocharc|nycrc|c8rc|taprc)(?:\.\w+)?|mocha\.opts|jasmine\.json
    |\.rspec(?:-local)?|\.simplecov|(?:spec|rails|test)_helper\.(?:rb|exs)|phpunit(?:\.dist)?\.xml(?:\.dist)?|Pest\.php
    |nextest\.toml|testng\.xml|junit-platform\.properties|.+\.runsettings|xunit\.runner\.json|CTestCustom\.cmake
    |dart_test\.yaml|\.proverc|\.busted|\.shellspec|setup_suite\.bash|\.env\.test(?:ing)?""",
    re.VERBOSE,
)
_LOADED_UNASKED = re.compile(r"(?:^|/)(?:__mocks__|node_modules|sitecustomize)/|\.(?:dist|egg)-info/entry_points\.txt$")


def is_test_file(path: str) -> bool:
    """A test, or a fixture or snapshot of one."""
    return not _NOT_A_TEST.search(path) and bool(_TEST_FOLDER.search(path) or is_named_as_test(path))


def is_named_as_test(path: str) -> bool:
    return bool(_TEST_NAME.fullmatch(path.rpartition("/")[2]))


def is_test_configuration(path: str) -> bool:
    """A file that a runner loads without being asked, so that adding one can change what the old tests do."""
    return bool(_CONFIGURATION.fullmatch(path.rpartition("/")[2]) or _LOADED_UNASKED.search(path))

//! URL paths of the API, relative to [`PREFIX`].

pub const PREFIX: &str = "/api/v1";
pub const HEALTH: &str = "/health";
pub const SESSIONS: &str = "/sessions";
// Names are query parameters: an app name may contain `/`, which proxies rewrite in a path.
pub const APPS_LIST: &str = "/processing/apps/list";
pub const APPS_DESCRIBE: &str = "/processing/apps/describe";
pub const APPS_GRAPH: &str = "/processing/apps/graph";
pub const APPS_EXPORT: &str = "/processing/apps/export";
pub const APPS_CREATE: &str = "/processing/apps/create";
pub const APPS_IMPORT: &str = "/processing/apps/import";
pub const APPS_DEPLOY: &str = "/processing/apps/deploy";
pub const APPS_APPLY: &str = "/processing/apps/apply";
pub const APPS_DIFF: &str = "/processing/apps/diff";
pub const APPS_ROLLBACK: &str = "/processing/apps/rollback";
pub const APPS_UNDEPLOY: &str = "/processing/apps/undeploy";
pub const APPS_DELETE: &str = "/processing/apps/delete";
pub const JOBS_LIST: &str = "/processing/jobs/list";
pub const JOBS_DESCRIBE: &str = "/processing/jobs/describe";
pub const JOBS_FAILED_EVENT: &str = "/processing/jobs/failed-event";
pub const JOBS_TAP: &str = "/processing/jobs/tap";
pub const JOBS_CANCEL: &str = "/processing/jobs/cancel";
pub const JOBS_RESUME: &str = "/processing/jobs/resume";
pub const JOBS_SAVEPOINTS: &str = "/processing/jobs/savepoints";
pub const JOBS_RESTORE: &str = "/processing/jobs/restore";
pub const JOBS_RESET: &str = "/processing/jobs/reset";
pub const EVAL: &str = "/expressions/eval";
pub const TOPICS_LIST: &str = "/kafka/topics/list";
pub const TOPICS_CREATE: &str = "/kafka/topics/create";
pub const TOPICS_DELETE: &str = "/kafka/topics/delete";
pub const RECORDS: &str = "/kafka/records";
pub const DEAD_LETTERS_SUMMARY: &str = "/processing/dead-letters/summary";
pub const DEAD_LETTERS_LIST: &str = "/processing/dead-letters/list";
pub const DEAD_LETTERS_SHOW: &str = "/processing/dead-letters/show";
pub const DEAD_LETTERS_EXPORT: &str = "/processing/dead-letters/export";
pub const DEAD_LETTERS_REPLAY: &str = "/processing/dead-letters/replay";
pub const DEAD_LETTERS_DISCARD: &str = "/processing/dead-letters/discard";

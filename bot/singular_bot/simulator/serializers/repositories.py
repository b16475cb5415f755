"""Repositories, commits, files and rules."""

from dataclasses import asdict
from urllib.parse import quote

from singular_bot.simulator.bare import Commit, FileChange, TreeEntry
from singular_bot.simulator.records import Repository, Rule, Site
from singular_bot.simulator.serializers.accounts import identity, node_id, timestamp, user
from singular_bot.simulator.traffic import Json

_LINKS = {
    "archive": "{archive_format}{/ref}",
    "blobs": "git/blobs{/sha}",
    "git_commits": "git/commits{/sha}",
    "git_refs": "git/refs{/sha}",
    "git_tags": "git/tags{/sha}",
    "issue_comment": "issues/comments{/number}",
    "issue_events": "issues/events{/number}",
    "trees": "git/trees{/sha}",
} | {
    name: name
    for group in (
        "assignees branches collaborators comments commits compare contents contributors deployments downloads",
        "events forks hooks issues keys labels languages merges milestones notifications pulls releases",
        "stargazers statuses subscribers subscription tags teams",
    )
    for name in group.split()
}
_STATUSES = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}
ENTRY_TYPES = {"040000": "dir", "100644": "file", "100755": "file", "120000": "symlink", "160000": "submodule"}


def api_url(site: Site, repo: Repository) -> str:
    return f"{site.api}/repos/{repo.full_name}"


def web_url(site: Site, repo: Repository) -> str:
    return f"{site.web}/{repo.full_name}"


def repository_name(repo: Repository) -> Json:
    return {**identity("R", repo.id), "name": repo.name, "full_name": repo.full_name, "private": repo.private}


def repository(site: Site, repo: Repository) -> Json:
    url, page = api_url(site, repo), web_url(site, repo)
    open_issues = sum(issue.state == "open" for issue in repo.numbered.values())
    return {
        **repository_name(repo),
        "owner": user(site, repo.owner),
        "fork": repo.parent is not None,
        "default_branch": repo.default_branch,
        "visibility": "private" if repo.private else "public",
        "url": url,
        "html_url": page,
        "svn_url": page,
        "clone_url": f"{page}.git",
        "git_url": f"git://127.0.0.1/{repo.full_name}.git",
        "ssh_url": f"git@127.0.0.1:{repo.full_name}.git",
        **{f"{name}_url": f"{url}/{path}" for name, path in _LINKS.items()},
        **dict.fromkeys(("description", "homepage", "language", "license", "mirror_url")),
        **dict.fromkeys(("size", "forks", "forks_count", "stargazers_count", "watchers", "watchers_count"), 0),
        **dict.fromkeys(("has_downloads", "has_projects", "has_wiki", "has_pages", "has_discussions"), False),
        **dict.fromkeys(("created_at", "updated_at"), timestamp(repo.created_at)),
        "pushed_at": timestamp(repo.pushed_at or repo.created_at),
        "topics": [],
        "has_issues": True,
        "archived": repo.archived,
        "disabled": False,
        "open_issues": open_issues,
        "open_issues_count": open_issues,
    }


def commit(site: Site, repo: Repository, record: Commit) -> Json:
    url, page, signed = api_url(site, repo), web_url(site, repo), repo.git.is_signed(record.sha)
    return {
        "sha": record.sha,
        "node_id": node_id("C", record.sha),
        "url": f"{url}/commits/{record.sha}",
        "html_url": f"{page}/commit/{record.sha}",
        "comments_url": f"{url}/commits/{record.sha}/comments",
        "commit": {
            "author": asdict(record.author),
            "committer": asdict(record.committer),
            "message": record.message,
            "tree": {"sha": record.tree, "url": f"{url}/git/trees/{record.tree}"},
            "url": f"{url}/git/commits/{record.sha}",
            "comment_count": 0,
            "verification": {
                "verified": signed,
                "reason": "valid" if signed else "unsigned",
                **dict.fromkeys(("signature", "payload", "verified_at")),
            },
        },
        "author": None,
        "committer": None,
        "parents": [
            {"sha": sha, "url": f"{url}/commits/{sha}", "html_url": f"{page}/commit/{sha}"} for sha in record.parents
        ],
    }


def simple_commit(record: Commit) -> Json:
    return {
        "id": record.sha,
        "tree_id": record.tree,
        "message": record.message,
        "timestamp": record.committer.date,
        "author": {"name": record.author.name, "email": record.author.email},
        "committer": {"name": record.committer.name, "email": record.committer.email},
    }


def file_change(site: Site, repo: Repository, sha: str, change: FileChange) -> Json:
    path = quote(change.path)
    return {
        "sha": change.sha,
        "filename": change.path,
        **({"previous_filename": change.previous_path} if change.previous_path else {}),
        "status": _STATUSES[change.status],
        "additions": change.additions,
        "deletions": change.deletions,
        "changes": change.additions + change.deletions,
        "blob_url": f"{web_url(site, repo)}/blob/{sha}/{path}",
        "raw_url": f"{web_url(site, repo)}/raw/{sha}/{path}",
        "contents_url": f"{api_url(site, repo)}/contents/{path}?ref={sha}",
    }


def content(site: Site, repo: Repository, sha: str, entry: TreeEntry) -> Json:
    url = f"{api_url(site, repo)}/contents/{quote(entry.path)}?ref={sha}"
    git_url = f"{api_url(site, repo)}/git/blobs/{entry.sha}"
    html_url = f"{web_url(site, repo)}/blob/{sha}/{quote(entry.path)}"
    return {
        "type": ENTRY_TYPES[entry.mode],
        "name": entry.path.rpartition("/")[2],
        "path": entry.path,
        "sha": entry.sha,
        "size": entry.size,
        "url": url,
        "git_url": git_url,
        "html_url": html_url,
        "download_url": None,
        "_links": {"self": url, "git": git_url, "html": html_url},
    }


def rule(repo: Repository, record: Rule) -> Json:
    return {
        "type": record.type,
        "ruleset_source_type": "Repository",
        "ruleset_source": repo.full_name,
        "ruleset_id": record.ruleset_id,
    }


def ruleset(repo: Repository, rules: list[Rule]) -> Json:
    first = rules[0]
    return {
        "id": first.ruleset_id,
        "name": f"Rules for {first.pattern}",
        "target": "branch",
        "source_type": "Repository",
        "source": repo.full_name,
        "enforcement": "active",
        "conditions": {"ref_name": {"include": [f"refs/heads/{first.pattern}"], "exclude": []}},
        "rules": [{"type": each.type} for each in rules],
        "current_user_can_bypass": "always" if first.app_may_bypass else "never",
    }

"""Reads an issue's or a pull request's discussion for the agents, as it stood when someone asked for the work.

GitHub gives only the present text of a post. So one that has changed since the request is left out, unless the
request's own webhook has its text.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from singular_bot.github import attachments, payloads
from singular_bot.github.app import GitHubApp
from singular_bot.github.errors import NotFound, unless_missing
from singular_bot.github.repository import Repository
from singular_bot.github.resources import Comment, IssueOrPull
from singular_bot.github.reviews import Reviews
from singular_bot.intake.command_syntax import find_command
from singular_bot.triggers.decisions.facts import Reading, Threads
from singular_bot.triggers.links import Links
from singular_engine.model.discussion import Discussion, Image, LeftOut, Post
from singular_engine.text import as_rendered, cleaned, shortened

MAX_COMMENTS_READ = 2000
MAX_COMMENTS = 50
MAX_PEOPLE = 30  # whose access is looked up
MAX_LINKED = 5
MAX_IMAGES = 8
POST_CHARACTERS = 20_000
LINKED_CHARACTERS = 8_000
COMMENTS_CHARACTERS = 60_000
IMAGES_SECONDS = 30  # the repository's other events wait meanwhile

_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")


@dataclass
class DiscussionReader:
    """Reads once. `event` is the webhook that asked, if there is one."""

    app: GitHubApp
    repository: Repository
    event: payloads.RepositoryEvent | None
    threads: Threads
    _files: dict[str, bytes] = field(default_factory=dict)
    _left_out: Counter[str] = field(default_factory=Counter)

    def read(self) -> Reading:
        threads = self.threads
        source = self._source(threads.number) if threads.number else None
        posts = [*self._description(source), *self._comments(source)]
        links = [(post, Links.of_markdown(post.text)) for post in posts]
        if threads.number:
            request = Post(kind="description", number=threads.number, author="", text=threads.request)
            links.insert(0, (request, Links.of_markdown(threads.request)))
        links += [(post, Links.of_markdown(text)) for post, text in self._reviews()]
        links.sort(key=lambda each: not each[0].can_write)  # so that the limits drop a maintainer's links last
        numbers = (number for _, each in links for number in each.issues(self.app.web_url, self.repository.name))
        linked = list(self._linked([each for each in dict.fromkeys(numbers) if each not in threads.numbers]))
        links += [(post, Links.of_markdown(post.text)) for post in linked]
        images = self._images(links)
        discussion = Discussion(posts=(*posts, *linked), images=images, left_out=LeftOut(**self._left_out))
        return Reading(discussion, self._files)

    def _reviews(self) -> Iterator[tuple[Post, str]]:
        """Each text, with one post that stands for all the reviews of its pull request."""
        texts = [(each.pull, text) for each in self.threads.reviews for text in each.comments]
        if isinstance(event := self.event, payloads.ReviewEvent):
            texts.insert(0, (event.pull_request.number, self._clean(event.review.body)))
        for number, text in texts:
            yield Post(kind="review", number=number, author="", can_write=True, text=""), text

    def _source(self, number: int) -> IssueOrPull | None:
        """None if it has been deleted, which does not end the work on our pull request."""
        match self.event:
            case (
                payloads.IssuesEvent(issue=seen)
                | payloads.IssueCommentEvent(issue=seen)
                | payloads.PullRequestEvent(pull_request=seen)
                | payloads.ReviewEvent(pull_request=seen)
            ) if seen.number == number:
                # The request itself counts as an update, and GitHub may date that a second later.
                return seen.model_copy(update={"updated_at": self.event.made_at})
        with unless_missing():
            return self.threads.pull or self.repository.issue(number)
        return None

    def _description(self, source: IssueOrPull | None) -> Iterator[Post]:
        """What the request lacks: a repair has a title of its own, and a failing check brings no text at all."""
        if source is None:
            return
        title, body = (self.threads.title, "") if self._is_later(source.updated_at) else (source.title, source.body)
        body = self._clean(body)
        body = "" if body in self.threads.request else body
        if body or self.threads.pull:
            text = shortened(f"{self._clean(title)}\n\n{body}".strip(), POST_CHARACTERS)
            yield Post(kind="description", number=source.number, author=source.user.login, text=text)

    def _comments(self, source: IssueOrPull | None) -> list[Post]:
        """The newest that fit, oldest first."""
        found = sorted(self._written_by_then(source), key=lambda each: each[1].id)
        people = [comment for _, comment in reversed(found) if not comment.user.is_bot]
        # The association does not prove access, nor rule it out. It only keeps a crowd from using up the look-ups.
        likely = sorted(people, key=lambda each: each.author_association not in _INSIDERS)
        logins = list(dict.fromkeys(comment.user.login for comment in likely))[:MAX_PEOPLE]
        writers = set(filter(self.repository.can_write, logins))
        author = source.user.login if source and source.user.login != "ghost" else None
        posts: list[Post] = []
        room = COMMENTS_CHARACTERS
        for number, comment in reversed(found):
            login = comment.user.login
            if comment.user.is_bot:
                self._left_out["bots"] += login != self.app.login
            elif login not in writers and login != author:
                self._left_out["strangers" if login in logins else "over_limit"] += 1
            elif self._was_edited(comment):
                self._left_out["edited"] += 1
            elif room < 0 or len(posts) == MAX_COMMENTS:
                self._left_out["over_limit"] += 1
            elif text := shortened(self._clean(_without_command(comment.body)), POST_CHARACTERS):
                room -= len(text)
                post = Post(kind="comment", number=number, author=login, comment_id=comment.id, text=text)
                posts.append(post.model_copy(update={"can_write": login in writers}))
        return posts[::-1]

    def _written_by_then(self, source: IssueOrPull | None) -> Iterator[tuple[int, Comment]]:
        """Each comment with its thread's number. Times have whole seconds, so ids order those of the same second."""
        asking = self.event if isinstance(self.event, payloads.IssueCommentEvent) else None
        for number in self.threads.numbers:
            if source and (source.number, source.comment_count) == (number, 0):
                continue
            with unless_missing():
                for comment in islice(self.repository.comments(number), MAX_COMMENTS_READ):
                    if comment.id >= asking.comment.id if asking else self._is_later(comment.created_at):
                        break
                    yield number, comment
        if asking:
            yield asking.issue.number, asking.comment

    def _was_edited(self, comment: Comment) -> bool:
        """An edit in the same second as the request may have come after it."""
        edited = comment.updated_at if comment.updated_at != comment.created_at else None
        is_asking = isinstance(self.event, payloads.IssueCommentEvent) and comment is self.event.comment
        return edited is not None and not is_asking and 0 < self.threads.until <= edited.timestamp()

    def _is_later(self, moment: datetime | None) -> bool:
        return moment is not None and moment.timestamp() > (self.threads.until or math.inf)

    def _linked(self, numbers: list[int]) -> Iterator[Post]:
        self._left_out["over_limit"] += len(numbers[MAX_LINKED:])
        for number in numbers[:MAX_LINKED]:
            try:
                issue = self.repository.issue(number)
            except NotFound:  # also for one that has been transferred to another repository
                continue
            if self._is_later(issue.updated_at):
                self._left_out["edited"] += 1
                continue
            text = shortened(f"{self._clean(issue.title)}\n\n{self._clean(issue.body)}".strip(), LINKED_CHARACTERS)
            yield Post(kind="linked", number=number, author=issue.user.login, text=text)

    def _images(self, links: list[tuple[Post, Links]]) -> tuple[Image, ...]:
        shown: dict[str, Post] = {}
        for post, found in links:
            for url in found.images:
                shown.setdefault(url, post)
        web_url, deadline = self.app.web_url, time.monotonic() + IMAGES_SECONDS
        stored, images = {image.url: image for image in self.threads.stored}, {}
        rendered: dict[Post, list[str]] = {}
        for url in [each for each in shown if attachments.is_attachment(each, web_url)][:MAX_IMAGES]:
            if (unsigned := url.partition("?")[0]) in stored:
                images[url] = stored[unsigned]
                continue
            if (post := shown[url]) not in rendered:
                rendered[post] = self._signed_images(post)
            if file := self.app.download_image(attachments.signed_url(url, rendered[post], web_url), deadline):
                images[url], self._files[file.name] = Image(name=file.name, url=unsigned), file.content
        # A bot's description is full of badges, which nobody will miss.
        badges = {url for url, post in shown.items() if self._is_by_bot(post)}
        self._left_out["images"] = len(shown.keys() - images.keys() - badges)
        return tuple(images.values())

    def _signed_images(self, post: Post) -> list[str]:
        with unless_missing():
            if post.kind == "review":
                return [url for html in Reviews(self.repository, post.number).rendered() for url in Links(html).images]
            return Links(self.repository.body_html(post.number, post.comment_id)).images
        return []

    def _is_by_bot(self, post: Post) -> bool:
        pull = self.threads.pull
        return post.kind == "description" and pull is not None and pull.user.is_bot

    def _clean(self, markdown: str) -> str:
        return cleaned(as_rendered(markdown), self.app.secrets)


def _without_command(body: str) -> str:
    """What the writer says around a command still counts after that command's run or turn."""
    if (command := find_command(body)) is None:
        return body
    rest = command.argument.split(maxsplit=1)[1:] if command.verb == "run" else [command.argument]
    return "\n\n".join((command.before, *rest))

"""What the audit trail says of deeds that concern no task and no host."""

from reservations.messages.wording import MessageCode


class AuditMessage(MessageCode):
    # Accounts
    USER_ADDED = "Added the user {user}."
    OWNER_ADDED = "Added the user {user}, who may lend hosts."
    ADMIN_ADDED = "Added the user {user}, an admin."
    USER_CHANGED = "Changed the user {user}: {changes}."
    ADDRESS_CHANGED = "Changed their address to {email}."
    PASSWORD_LINK_MADE = "Made a password link for {user}."
    PASSWORD_SET = "Set a new password."
    PASSWORD_CHANGED = "Changed their password."
    SETUP_LINK_USED = "Used the set-up link."
    SIGNED_IN = "Signed in."
    SIGN_ON_CONNECTED = "Connected {provider}."
    TOKEN_MADE = "Made the token {token}."
    TOKEN_REVOKED = "Revoked the token {token} of {user}."
    FEED_MADE = "Made a calendar address for their {subject}."
    FEED_REVOKED = "Revoked the calendar address of their {subject}."
    DESTINATION_ADDED = "Added the destination {destination}."
    DESTINATION_REMOVED = "Removed the destination {destination}."

    # Invitations and teams
    INVITED = "Invited {email}."
    INVITED_TO_LEND = "Invited {email}, to lend hosts."
    INVITED_TO_TEAM = "Invited {email} to the team {team}."
    INVITED_TO_TEAM_TO_LEND = "Invited {email} to the team {team}, to lend hosts."
    INVITATION_WITHDRAWN = "Withdrew the invitation of {email}."
    INVITATION_ACCEPTED = "Accepted the invitation of {email}."
    TEAM_ADDED = "Added the team {team}."
    TEAM_DELETED = "Deleted the team {team}."
    MADE_TEAM_MEMBER = "Made {user} a member of the team {team}."
    MADE_TEAM_OWNER = "Made {user} an owner of the team {team}."
    MEMBER_REMOVED = "Removed {user} from the team {team}."

    # The site
    QUOTA_SET = "Set the quota of {subject}: {changes}."
    QUOTA_REMOVED = "Removed the quota of {subject}."
    DATASET_STORED = "Stored the data set {dataset}."
    TEAM_DATASET_STORED = "Stored the data set {dataset}, for the team {team}."
    DATASET_DELETED = "Deleted the data set {dataset}."
    TEMPLATE_SAVED = "Saved the template {template}."
    TEMPLATE_DELETED = "Deleted the template {template}."
    HISTORY_IMPORTED = "Imported {runs:count run}."
    ROW_EDITED = "The {kind} {row}: {changes}"
    ROW_DELETED = "The {kind} {row}: Deleted."
